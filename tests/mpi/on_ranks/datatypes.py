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


def test_pack_and_unpack(comm):
    packed, numbers, into = bytearray(16), np.array([1, 2], "i"), np.zeros(1)
    assert D.Pack(X[7:8], packed, MPI.INT.Pack(numbers, packed, 0, comm), comm) == 16
    assert packed == struct.pack("iid", 1, 2, 7) and D.Unpack(packed, 8, into, comm) == 16 and into[0] == 7
    assert MPI.LONG.Pack_external("external32", np.array([1, -2]), packed, 0) == 8
    assert packed[:8] == struct.pack(">ii", 1, -2)
    MPI.LONG_DOUBLE.Pack_external("external32", np.array([-1.5], "g"), packed, 0)
    assert packed.hex() == "bfff8" + "0" * 27
