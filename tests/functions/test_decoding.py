import subprocess
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import ndtable as nt

NUMERIC = [
    *[f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)],
    *["bool", "float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"],
]
dtypes = st.sampled_from([np.dtype(dtype) for dtype in NUMERIC])
shapes = array_shapes(min_dims=0, min_side=0, max_side=3)


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def message(field, body):
    return varint(field << 3 | 2) + varint(len(body)) + body


def proto(dtype_number, shape, rest=b""):
    dims = b"".join(message(2, b"\x08" + varint(size)) for size in shape)
    return bytes([8, dtype_number]) + message(2, dims) + rest


def plain_decode(record, dtype, little_endian):
    if dtype.kind == "b":
        return bytes(byte != 0 for byte in record)
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    parts = [record[i : i + size] for i in range(0, len(record), size)]
    return b"".join(part if little_endian else part[::-1] for part in parts)


@given(dtypes, st.lists(st.binary(), min_size=1), st.integers(1, 3), st.booleans())
def test_decode_raw_is_like_python(dtype, records, count, little_endian):
    width = count * dtype.itemsize
    fitted = [record[:width].ljust(width, b"\0") for record in records]
    expected = b"".join(plain_decode(record, dtype, little_endian) for record in fitted)
    for data, fixed_length in [
        (records, width),
        (fitted, None),
        (np.array(fitted, f"S{width}"), None),
        (pa.array(fitted, pa.binary(width)), None),
    ]:
        result = nt.decode_raw(data, dtype, little_endian=little_endian, fixed_length=fixed_length)
        assert (result.dtype, result.shape) == (dtype, (len(records), count))
        assert result.tobytes() == expected


def test_big_endian_complex_numbers_swap_each_part():
    data = bytes.fromhex("3f800000 40000000")
    assert nt.decode_raw(data, "complex64", little_endian=False).tolist() == [1 + 2j]


@pytest.mark.parametrize(
    "data",
    [
        b"\1\0\2\0",
        bytearray(b"\1\0\2\0"),
        memoryview(b"x\1\0\2\0")[1:],
        memoryview(b"\1x\0x\2x\0x")[::2],
        memoryview(np.int16([[1], [2]])),
        np.array(b"\1\0\2\0"),
        np.array(b"\1\0\2\0", object),
    ],
)
def test_one_buffer(data):
    result = nt.decode_raw(data, "int16")
    assert result.tolist() == [1, 2]
    result[0] = 9
    assert nt.decode_raw(data, "int16").tolist() == [1, 2]


def test_strided_records():
    records = np.array([[b"\1\0", b"\2\0"], [b"\3\0", b"\0\0"]]).T
    assert nt.decode_raw(records, "int16").tolist() == [[[1], [3]], [[2], [0]]]
    assert nt.decode_raw(records[0], "int8", fixed_length=3).tolist() == [[1, 0, 0], [3, 0, 0]]


def test_nothing_to_decode():
    assert nt.decode_raw(b"", "int32").shape == (0,)
    assert nt.decode_raw([], "int32", fixed_length=8).shape == (0, 2)
    assert nt.decode_raw([b"", b""], "int32").shape == (2, 0)


@pytest.mark.parametrize(
    ("data", "fixed_length", "error", "cause"),
    [
        ([b"ab", b"abcd"], None, nt.InvalidArgumentError, "position 1"),
        (b"abc", None, nt.InvalidArgumentError, "not a multiple of 2"),
        ([b"ab", None], None, nt.InvalidArgumentError, "position 1 is null"),
        (np.ma.array([b"ab", b"cd"], mask=[0, 1]), None, nt.InvalidArgumentError, "is null"),
        (np.full((1,) * 64, b"ab"), None, nt.InvalidArgumentError, "64"),
        ([b"ab"] * 8, 2**50, nt.ResourceExhaustedError, None),
        ([1], None, nt.DTypeError, "int64"),
    ],
)
def test_bad_records(data, fixed_length, error, cause):
    with pytest.raises(error, match=cause):
        nt.decode_raw(data, "int16", fixed_length=fixed_length)


@given(dtypes, shapes, st.data())
def test_numbers_survive_a_proto(dtype, shape, data):
    size = int(np.prod(shape)) * dtype.itemsize
    raw = plain_decode(data.draw(st.binary(min_size=size, max_size=size)), dtype, True)
    tensor = np.frombuffer(raw, dtype).reshape(shape).T
    parsed = nt.parse_tensor(nt.serialize_tensor(tensor), dtype)
    assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (dtype, tensor.shape, tensor.tobytes())


@given(shapes, st.data())
def test_strings_survive_a_proto_as_bytes(shape, data):
    size = int(np.prod(shape))
    words = data.draw(st.lists(st.text(), min_size=size, max_size=size))
    encoded = np.array([word.encode() for word in words], object).reshape(shape)
    serialized = nt.serialize_tensor(np.array(words, object).reshape(shape))
    assert serialized == nt.serialize_tensor(encoded)
    parsed = np.array(nt.parse_tensor(serialized, "str"), object)
    assert (parsed.shape, parsed.tolist()) == (shape, encoded.tolist())


def test_serializing_normalizes_byte_order_and_bools():
    assert nt.serialize_tensor(np.array([1, 2], ">i4")) == nt.serialize_tensor(np.int32([1, 2]))
    assert nt.serialize_tensor(np.uint8([0, 2]).view(bool)) == nt.serialize_tensor([False, True])


def test_a_scalar_proto_gives_a_scalar():
    assert repr(nt.parse_tensor(nt.serialize_tensor(np.int8(3)))) == "np.int8(3)"
    assert repr(nt.parse_tensor(np.array(nt.serialize_tensor(b"z\0"), object))) == "b'z\\x00'"


def test_another_dtype_than_the_one_asked_for():
    with pytest.raises(nt.DTypeError, match="must be type int32 but got int64"):
        nt.parse_tensor(nt.serialize_tensor([1]), "int32")


@pytest.mark.parametrize(
    ("serialized", "cause"),
    [
        (proto(3, [1] * 65), "rank"),
        (proto(3, [2**32, 2**31]), "overflows"),
        (proto(3, [2**64 - 1]), "-1"),
        (proto(10, [2], message(4, b"\1\2")), "bool"),
        (proto(3, [2], message(4, b"1234")), "4 bytes"),
        (b"", "no dtype"),
        ([b"", b""], "one string"),
    ],
)
def test_malformed_protos(serialized, cause):
    with pytest.raises(nt.InvalidArgumentError, match=cause):
        nt.parse_tensor(serialized)


@pytest.mark.parametrize("field", [5, 6, 9, 10, 11, 12, 13, 16, 17])
def test_an_empty_packed_field_of_another_dtype_lists_nothing(field):
    empty, integers = message(field, b""), message(7, b"\5\6")
    assert nt.parse_tensor(proto(3, [2], empty + integers + empty)).tolist() == [5, 6]
    assert nt.parse_tensor(proto(3, [2], empty)).tolist() == [0, 0]
    assert nt.parse_tensor(proto(7, [2], empty + message(8, b"a"))).tolist() == [b"a", b"a"]


@pytest.mark.parametrize("other", [message(8, b""), message(10, b"\0"), bytes([10 << 3, 0])])
def test_an_empty_string_or_a_zero_is_still_a_value_of_another_dtype(other):
    with pytest.raises(nt.InvalidArgumentError, match="values that are not int32"):
        nt.parse_tensor(proto(3, [2], other))


@pytest.mark.parametrize("dtype_number", [3, 7])
@pytest.mark.parametrize("shape", [[0, 2**62], [2**62, 0], [2**62, 2**62, 0], [0, 2**62, 2**62]])
def test_an_empty_shape_that_numpy_cannot_hold(dtype_number, shape):
    with pytest.raises((nt.InvalidArgumentError, nt.ResourceExhaustedError)):
        nt.parse_tensor(proto(dtype_number, shape))


@pytest.mark.parametrize("dtype_number", [3, 7])
def test_rank_64(dtype_number):
    parsed = nt.parse_tensor(proto(dtype_number, [1] * 64))
    assert parsed.shape == nt.parse_tensor(nt.serialize_tensor(parsed)).shape == (1,) * 64


def test_max_bytes():
    repeated = proto(3, [100], message(7, b"\5"))
    assert nt.parse_tensor(repeated, max_bytes=400).tolist() == [5] * 100
    with pytest.raises(nt.ResourceExhaustedError, match="max_bytes=399"):
        nt.parse_tensor(repeated, max_bytes=399)
    with pytest.raises(nt.ResourceExhaustedError, match="max_bytes"):
        nt.parse_tensor(proto(7, [2**20], message(8, b"x" * 2**12)))


UNDER_A_CAP = """
import resource, sys
import ndtable as nt

with open("/proc/self/statm") as statm:
    cap = int(statm.read().split()[0]) * resource.getpagesize() + 2**26
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for limit in (2**31, 2**62):
    try:
        nt.parse_tensor(bytes.fromhex(sys.argv[1]), max_bytes=limit)
    except nt.ResourceExhaustedError as error:
        print("max_bytes" in str(error))
"""


@pytest.mark.native
@pytest.mark.linux
def test_a_tiny_proto_that_claims_a_huge_tensor_is_refused_under_a_memory_cap():
    bomb = proto(9, [2**40], message(10, varint(2**28)))
    assert len(bomb) == 20
    command = [sys.executable, "-c", UNDER_A_CAP, bomb.hex()]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["True", "False"]


@pytest.mark.parametrize("tensor", [np.int16([[1, 2]]), [b"ab", b""], [True], np.complex64(1j)])
def test_a_damaged_proto_gives_a_small_tensor_or_our_error(tensor):
    good = nt.serialize_tensor(tensor)
    for position in range(len(good)):
        changed = [good[:position] + bytes([byte]) + good[position + 1 :] for byte in range(256)]
        for serialized in [good[:position], *changed]:
            try:
                parsed = nt.parse_tensor(serialized, max_bytes=1000)
            except (nt.InvalidArgumentError, nt.ResourceExhaustedError):
                continue
            assert np.asarray(parsed).nbytes <= 1000


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [np.asarray, Wrapper, lambda array: pd.Series(array, dtype="S2")])
def test_fixed_width_records_keep_their_trailing_zeros_in_any_wrapper(wrap):
    records = np.uint8([[1, 0], [2, 0]]).view("S2").ravel()
    assert nt.decode_raw(wrap(records), "uint8").tolist() == [[1, 0], [2, 0]]
