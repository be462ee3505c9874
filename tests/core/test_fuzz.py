"""The parsers of type headers and of greetings, on whatever a peer might send."""

import contextlib
import json
import math
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from collectives._core.data.type_headers import read_type_header, write_type_header
from collectives._engine.handshake import GREETING_BYTES, Greeting

quickly = settings(max_examples=80, deadline=None, derandomize=True, database=None)

PLAIN = arrays.scalar_dtypes() | arrays.byte_string_dtypes() | arrays.unicode_string_dtypes()
SHAPES = st.lists(st.integers(0, 2**40), max_size=5).map(tuple)
SPECS = st.tuples(PLAIN | arrays.nested_dtypes(PLAIN, max_leaves=4), SHAPES)
WORDS = st.sampled_from(["<f4", "|O", "O", "|O8", "<U2147483647", "|V0", "<M8[0s]", "<i3", "T", "finfo", "f4,O", "a"])
NUMBERS = st.sampled_from([0, 1, 8, -1, 2**31, 2**64, 0.5, None, True])
SPELLINGS = st.recursive(
    WORDS | NUMBERS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, st.lists(NUMBERS, max_size=2))
        | st.fixed_dictionaries(
            {"names": st.just(["a"]) | inner, "formats": st.lists(inner, min_size=1, max_size=1) | inner},
            optional={"offsets": st.lists(NUMBERS, max_size=1), "itemsize": NUMBERS, "titles": inner},
        )
    ),
    max_leaves=6,
)
GREETINGS = st.builds(Greeting, st.integers(0, 1023), st.integers(0, 1023), st.integers(0, 1))
RECORD = b"#" + bytes(16)  # with any hash


def framed(text):
    return struct.pack("<cBQ", b"A", 1, 2) + text


def check_refused_or_harmless(type_header):
    with contextlib.suppress(ValueError):
        dtype, shape, nbytes = read_type_header(type_header)
        assert not dtype.hasobject
        assert nbytes == math.prod(shape) * dtype.itemsize >= 0


@quickly
@given(SPECS)
def test_a_type_header_gives_its_form_back(spec):
    assert read_type_header(write_type_header(*spec))[:2] == spec


@quickly
@given(SPECS, st.integers(0), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_type_header(spec, at, removed, inserted):
    type_header = write_type_header(*spec)
    at %= len(type_header)
    check_refused_or_harmless(type_header[:at] + inserted + type_header[at + removed :])


@quickly
@given(
    st.binary(max_size=40) | st.binary(max_size=20).map(framed) | WORDS.map("{};".format).map(str.encode).map(framed)
)
def test_any_bytes_as_a_type_header(type_header):
    check_refused_or_harmless(type_header)


@quickly
@given(SPELLINGS)
def test_any_json_as_a_dtype(spelling):
    check_refused_or_harmless(framed(RECORD + zlib.compress(json.dumps(spelling).encode())))


@pytest.mark.parametrize("filler", [b" ", b"["])
def test_a_type_header_that_inflates_hugely_is_refused_in_bounded_memory(filler):
    type_header = framed(RECORD + zlib.compress(filler * 30_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="malformed"):
            read_type_header(type_header)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_records_keep_their_offsets_and_titles():
    dtype = np.dtype({"names": ["b", "é"], "formats": ["i2", "f8"], "offsets": [9, 0], "titles": ["B", None]})
    assert read_type_header(write_type_header(dtype, ()))[0] == dtype


@quickly
@given(GREETINGS, st.integers(0, 8 * GREETING_BYTES - 1))
def test_only_an_untouched_greeting_with_the_secret_is_taken(greeting, bit):
    signed = greeting.sign("the secret")
    assert Greeting.verify(signed, "the secret") == greeting
    assert Greeting.verify(signed, "another secret") is None
    flipped = (int.from_bytes(signed) ^ 1 << bit).to_bytes(GREETING_BYTES)
    for damaged in (flipped, signed[: bit // 8], signed + b"\0"):
        assert Greeting.verify(damaged, "the secret") is None


@quickly
@given(st.binary(max_size=80) | st.binary(min_size=GREETING_BYTES, max_size=GREETING_BYTES))
def test_any_bytes_as_a_greeting(data):
    assert Greeting.verify(data, "the secret") is None
