import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt

TEXT = np.dtypes.StringDType()
WORDS = ["k\0x", "", "żółw", "w" * 50]
FORMS = {
    "list": list,
    "U": np.array,
    "StringDType": lambda words: np.array(words, TEXT),
    "object": lambda words: np.array(words, object),
    "pandas": pd.Series,
    "polars": pl.Series,
    "sliced": lambda words: pa.array(["x", *words]).slice(1),
    "chunked": lambda words: pa.chunked_array([words[:1], words[1:]]),
    "dictionary": lambda words: pa.array(words).dictionary_encode(),
    "packed": lambda words: nt.string_join([words], packed=True),
}


@pytest.mark.parametrize("strings", [st.text(), st.binary()])
@given(data=st.data(), count=st.integers(1, 5), packed=st.booleans())
def test_join_is_like_python(strings, data, count, packed):
    column = st.lists(strings, min_size=count, max_size=count)
    inputs = data.draw(st.permutations([data.draw(column), *data.draw(st.lists(column | strings))]))
    separator = data.draw(strings)
    rows = [[x[i] if isinstance(x, list) else x for x in inputs] for i in range(count)]
    joined = nt.string_join(inputs, separator, packed=packed)
    assert joined.tolist() == [separator.join(row) for row in rows]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input(form):
    joined = nt.string_join([FORMS[form](WORDS), "!"], "-")
    assert (joined.dtype, joined.tolist()) == (TEXT, [word + "-!" for word in WORDS])
    as_bytes = [word.encode() for word in WORDS]
    assert np.array_equal(
        nt.hash_bucket(FORMS[form](WORDS), 2**62), nt.hash_bucket(as_bytes, 2**62)
    )


def test_any_bytes_make_the_result_bytes():
    assert nt.string_join([["é"], b"\xff"]).tolist() == [b"\xc3\xa9\xff"]
    assert nt.string_join([["a"], "b"], b"-").tolist() == [b"a-b"]


def test_scalars_give_a_python_string():
    assert repr(nt.string_join(["a", "b"], "-")) == "'a-b'"
    assert repr(nt.string_join([b"a", "\0"])) == "b'a\\x00'"


@pytest.mark.parametrize("shape", [(0,), (2, 0), (2, 3), (1, 1, 1)])
def test_shapes(shape):
    joined = nt.string_join(["<", np.full(shape, "a"), np.full(shape, "b")])
    assert (joined.shape, joined.tolist()) == (shape, np.full(shape, "<ab").tolist())


def test_only_scalars_broadcast():
    with pytest.raises(
        nt.InvalidArgumentError, match=r"^Input shapes do not match: \[1\] vs. \[3\]$"
    ):
        nt.string_join([["a"], "-", ["a", "b", "c"]])


@pytest.mark.parametrize(
    "column",
    [
        ["a", None],
        pa.array(["a", None]),
        pa.array(["a", None]).dictionary_encode(),
        pd.Series(["a", None]),
        np.ma.array(["a", "b"], mask=[0, 1]),
    ],
)
def test_nulls(column):
    assert nt.string_join([column, "x"], null="?").tolist() == ["ax", "?x"]
    assert nt.string_join([column, None], "-", null="").tolist() == ["a-", "-"]
    with pytest.raises(nt.InvalidArgumentError, match="Input 1 at position 1 is null"):
        nt.string_join(["x", column])
    with pytest.raises(nt.InvalidArgumentError, match="position 1 is null"):
        nt.hash_bucket(column, 5)


@pytest.mark.parametrize("packed", [False, True])
def test_text_never_takes_a_null_that_is_not_utf8(packed):
    assert nt.string_join([["a", None]], null=b"?", packed=packed).tolist() == ["a", "?"]
    assert nt.string_join([[b"a", None]], null=b"\xff", packed=packed).tolist() == [b"a", b"\xff"]
    with pytest.raises(nt.InvalidArgumentError, match="UTF-8"):
        nt.string_join([["a", None]], null=b"\xff", packed=packed)


@pytest.mark.parametrize("args", [("ab",), ([[1]],), ([["a"]], 1), ([["a"]], ["-"]), (None,)])
def test_join_refuses_what_is_not_strings(args):
    with pytest.raises(nt.DTypeError):
        nt.string_join(*args)


@pytest.mark.parametrize("args", [([["\ud800"]],), ([["a"], "b"], "\ud800")])
def test_a_lone_surrogate_is_an_error(args):
    with pytest.raises(nt.InvalidArgumentError, match="surrogate"):
        nt.string_join(*args)


def test_a_long_batch():
    words = [str(number) * (number % 7) for number in range(100_000)]
    assert nt.string_join([words, words[::-1]], "_").tolist() == [
        f"{a}_{b}" for a, b in zip(words, words[::-1], strict=True)
    ]
    pieces = [nt.hash_bucket(words[i : i + 100], 1009) for i in range(0, len(words), 100)]
    assert np.array_equal(nt.hash_bucket(words, 1009), np.concatenate(pieces))


@pytest.mark.heavy
def test_more_than_two_gibibytes_reach_pyarrow_whole():
    numbers = [f"{number:04}" for number in range(2049)]
    column = pa.array(nt.string_join(["x" * 2**20, numbers], packed=True))
    assert column.nbytes > 2**31
    assert column[2048].as_py() == "x" * 2**20 + "2048"


@pytest.mark.parametrize(
    ("rows", "dtype", "arrow_type"),
    [
        ([["a", "é"], ["", "\0b"]], TEXT, pa.large_string()),
        ([[b"a", b"\xff"], [b"", b"z\0"]], np.dtype(bytes), pa.large_binary()),
    ],
)
def test_packed_strings(rows, dtype, arrow_type):
    packed = nt.string_join([rows], packed=True)
    for same in (packed, pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed)):
        assert (same.shape, same.dtype, len(same), same.tolist()) == ((2, 2), dtype, 2, rows)
    assert np.asarray(packed).tolist() == rows
    assert pl.Series(packed).to_list() == rows[0] + rows[1]
    assert nt.Index(dtype).add(packed).tolist() == [[0, 1], [2, 3]]
    assert nt.Index(dtype, key_shape=(2,)).add(packed).tolist() == [0, 1]
    assert nt.HashTable.from_arrays([5, 6], packed)[6].tolist() == rows[1]
    column = pa.array(packed)
    del packed, same
    column.validate(full=True)
    assert (column.type, column.to_pylist()) == (arrow_type, rows[0] + rows[1])


def test_packed_strings_cannot_change():
    packed = nt.string_join([["a"]], packed=True)
    np.asarray(packed)[0] = "b"
    assert packed.tolist() == ["a"]
    with pytest.raises(AttributeError):
        packed.shape = (1, 1)


def test_packed_scalar_and_empty():
    scalar = nt.string_join(["a", "b"], packed=True)
    assert (scalar.shape, scalar.tolist(), nt.Index("str").add(scalar)) == ((), "ab", 0)
    with pytest.raises(TypeError):
        len(scalar)
    empty = pickle.loads(pickle.dumps(nt.string_join([[]], packed=True), 5))
    assert pa.array(empty).to_pylist() == empty.tolist() == []


def test_hash_bucket_keeps_the_shape():
    buckets = nt.hash_bucket([["Hello"], ["TensorFlow"], ["2.x"]], 3)
    assert (buckets.dtype, buckets.tolist()) == ("int64", [[0], [2], [2]])
    assert repr(nt.hash_bucket("2.x", 3)) == "np.int64(2)"
    assert nt.hash_bucket([], 3).shape == (0,)


@pytest.mark.parametrize("buckets", [0, -1, 2**63, 1.5, "3", None])
def test_a_bad_bucket_count(buckets):
    with pytest.raises(nt.InvalidArgumentError, match="num_buckets"):
        nt.hash_bucket(["a"], buckets)
