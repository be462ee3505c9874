import pickle
import struct

import numpy as np
import pytest
from mpi4py import MPI

X = np.arange(24.0)
GRID, D = X.reshape(4, 6), MPI.DOUBLE
DEALT = [MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC], [MPI.DISTRIBUTE_DFLT_DARG, 2], [2, 2]
# A datatype, a count, and the items of X that they select.
CASES = {
    "vector": (D.Create_vector(4, 2, 6), 1, GRID[:, :2]),
    "columns": (D.Create_vector(4, 1, 6).Create_resized(0, 8), 3, GRID[:, :3].T),
    "backwards": (D.Create_hvector(3, 1, -8).Create_hindexed([1], [40]), 1, X[5:2:-1]),
    "indexed": (D.Create_indexed([2, 0, 1], [5, 9, 1]), 2, X[[5, 6, 1, 11, 12, 7]]),
    "subarray": (D.Create_subarray([4, 6], [2, 3], [1, 2]), 1, GRID[1:3, 2:5]),
    "fortran": (D.Create_subarray([6, 4], [3, 2], [2, 1], MPI.ORDER_F), 1, GRID[1:3, 2:5]),
    "darray": (D.Create_darray(4, 2, [4, 6], *DEALT), 1, GRID[2:, [0, 1, 4, 5]]),
    "short last block": (D.Create_darray(2, 1, [23], [MPI.DISTRIBUTE_CYCLIC], [6], [2]), 1, X[np.r_[6:12, 18:23]]),
    "uneven blocks": (D.Create_darray(3, 2, [7], DEALT[0][:1], DEALT[1][:1], [3]), 1, X[6:7]),
    "swapped": (D.Create_indexed_block(1, [1, 0]), 2, X[[1, 0, 3, 2]]),
    "negative extent": (D.Create_hindexed([1], [40]).Create_resized(0, -16), 3, X[5:0:-2]),
    "struct": (MPI.Datatype.Create_struct([1, 2], [8, 32], [D, D.Create_contiguous(2)]), 1, X[[1, 4, 5, 6, 7]]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_datatype_selects_what_numpy_does(comm, ring, case):
    datatype, count, selected = CASES[case]
    datatype = pickle.loads(pickle.dumps(datatype)).Commit()
    packed, spread = np.zeros(selected.size), np.zeros(24)
    comm.Sendrecv([X, count, datatype], ring[1], recvbuf=packed)
    assert packed.tolist() == selected.ravel().tolist()
    comm.Sendrecv(packed, ring[1], recvbuf=[spread, count, datatype])
    assert (spread == np.where(np.isin(X, selected), X, 0)).all()


def test_a_short_message_leaves_the_rest_of_a_datatype_alone(comm):
    column, into, status = D.Create_vector(3, 1, 2).Commit(), np.zeros(5), MPI.Status()
    comm.Sendrecv(np.ones(2), comm.rank, recvbuf=[into, 1, column], status=status)
    assert into.tolist() == [1, 0, 1, 0, 0]
    assert (status.Get_count(column), status.Get_elements(column)) == (MPI.UNDEFINED, 2)


def test_a_slice_can_point_into_a_larger_array(comm):
    into = np.zeros(4)
    comm.Sendrecv([GRID[0, 2:3], 1, D.Create_vector(4, 1, 6).Commit()], comm.rank, recvbuf=into)
    assert (into == GRID[:, 2]).all()


def test_a_struct_is_padded_as_in_c():
    record = MPI.Datatype.Create_struct([1, 1], [0, 8], [D, MPI.CHAR])
    assert (record.size, record.extent, record.true_extent) == (9, 16, 9)


def test_a_struct_of_one_datatype_is_not_padded():
    packed = MPI.Datatype.Create_struct([1, 1], [0, 8], [D, MPI.INT]).Create_resized(0, 12)
    assert MPI.Datatype.Create_struct([1], [0], [packed]).extent == 12
    assert MPI.Datatype.Create_struct([1, 2], [0, 12], [packed, packed]).extent == 36
    assert MPI.Datatype.Create_struct([1, 1], [0, 9], [D, D]).extent == 17


def test_pack_and_unpack(comm):
    packed, numbers, into = bytearray(16), np.array([1, 2], "i"), np.zeros(1)
    assert D.Pack(X[7:8], packed, MPI.INT.Pack(numbers, packed, 0, comm), comm) == 16
    assert packed == struct.pack("iid", 1, 2, 7) and D.Unpack(packed, 8, into, comm) == 16 and into[0] == 7
    assert MPI.LONG.Pack_external("external32", np.array([1, -2]), packed, 0) == 8
    assert packed[:8] == struct.pack(">ii", 1, -2)
    MPI.LONG_DOUBLE.Pack_external("external32", np.array([-1.5], "g"), packed, 0)
    assert packed.hex() == "bfff8" + "0" * 27


def test_external32_converts_each_field_and_back():
    record = MPI.Datatype.Create_struct([2, 1], [0, 8], [MPI.SHORT, D]).Commit()
    x, packed = np.array([((1, -2), 0.5), ((3, 4), -8)], np.dtype("2i2,f8", align=True)), bytearray(25)
    assert record.Pack_external("external32", x, packed, 1) == 25 == 1 + record.Pack_external_size("external32", 2)
    assert packed[1:] == struct.pack(">hhdhhd", 1, -2, 0.5, 3, 4, -8)
    assert record.Unpack_external("external32", packed, 1, into := np.zeros_like(x)) == 25 and (into == x).all()
    MPI.LONG_DOUBLE.Unpack_external("external32", bytes.fromhex("bfff8" + "0" * 59), 0, into := np.ones(2, "g"))
    assert into.tolist() == [-1.5, 0]


def test_bounds():
    shifted = MPI.INT.Create_resized(-4, 12)
    cases = [  # the size, the lower bound and extent, and the true lower bound and extent
        (MPI.INT.Create_vector(3, 2, -4), (24, -32, 40, -32, 40)),
        (MPI.INT.Create_indexed_block(2, [5, 1]), (16, 4, 24, 4, 24)),
        (MPI.INT.Create_hindexed_block(1, [8, -8]), (8, -8, 20, -8, 20)),
        (MPI.INT.Create_subarray([4, 6], [2, 3], [1, 2]), (24, 0, 96, 32, 36)),
        (shifted.Create_contiguous(2), (8, -4, 24, 0, 16)),
        (shifted.Create_indexed([1, 2], [3, 0]), (12, -4, 48, 0, 40)),
        (MPI.INT.Create_contiguous(0), (0, 0, 0, 0, 0)),
        (MPI.SHORT_INT, (6, 0, 8, 0, 8)),
    ]
    for datatype, expected in cases:
        assert (datatype.size, *datatype.Get_extent(), *datatype.Get_true_extent()) == expected


def test_a_datatype_tells_how_it_was_made():
    for case, combiner, arguments in [
        ("vector", "VECTOR", {"count": 4, "blocklength": 2, "stride": 6}),
        ("indexed", "INDEXED", {"blocklengths": [2, 0, 1], "displacements": [5, 9, 1]}),
        ("fortran", "SUBARRAY", {"sizes": [6, 4], "subsizes": [3, 2], "starts": [2, 1], "order": MPI.ORDER_F}),
    ]:
        datatype = CASES[case][0]
        assert datatype.decode() == (D, combiner, arguments) and datatype.combiner == getattr(
            MPI, f"COMBINER_{combiner}"
        )
    assert D.Dup().decode() == (D, "DUP", {}) and D.is_predefined and not D.Dup().is_predefined


def test_predefined_datatypes_are_found_by_their_properties():
    assert MPI.Datatype.Get_value_index(D, MPI.INT) == MPI.DOUBLE_INT
    assert MPI.Datatype.Match_size(MPI.TYPECLASS_INTEGER, 2).typestr == "i2"
    assert [MPI.Datatype.Create_f90_integer(digits).size for digits in (2, 3, 9, 10)] == [1, 2, 4, 8]
    assert [MPI.Datatype.Create_f90_real(digits, 30).size for digits in (6, 7)] == [4, 8]
    for code in "?bBhHiIlLqQfdgFDG":
        datatype = MPI.Datatype.fromcode(code)
        assert np.dtype(datatype.typestr) == np.dtype(datatype.tocode()) == code


def test_addresses_as_displacements_from_bottom(comm):
    first, second = np.array([1.0]), np.array([2.0, 3.0])
    both = MPI.Datatype.Create_struct([2, 1], [MPI.Get_address(second), MPI.Get_address(first)], [D, D]).Commit()
    comm.Sendrecv([MPI.BOTTOM, 1, both], comm.rank, recvbuf=(into := np.zeros(3)))
    comm.Sendrecv(X[4:7], comm.rank, recvbuf=[MPI.BOTTOM, 1, both])
    assert (into.tolist(), second.tolist(), first.tolist()) == ([2, 3, 1], [4, 5], [6])


def test_elements_of_a_struct_are_counted_by_their_own_sizes():
    record, status = MPI.Datatype.Create_struct([2, 1], [0, 8], [MPI.SHORT, D]).Commit(), MPI.Status()
    for nbytes, count, elements in (24, 2, 6), (14, MPI.UNDEFINED, 4), (16, MPI.UNDEFINED, 5):
        status.Set_elements(MPI.BYTE, nbytes)
        assert (status.Get_count(record), status.Get_elements(record)) == (count, elements)
