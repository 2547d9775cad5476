import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt

SAMPLES = [
    [[1, 2], None, [], [3]],
    [[1, None], [2**62 + 1]],
    [[1, 2], [3, 4]],
    [[0.5], [1.5, 2.5]],
    [[True], [False, True]],
    [["a", "é" * 20], [], ["a\0"]],
    [["a", None], None, [""]],
    [[b"\xff", None], [b"a\0"]],
    [[[1, 2]], [[3, 4], [5, 6]]],
    [[["a", "b"]], [["c", None], ["e", "f"]]],
]


@pytest.mark.parametrize("rows", SAMPLES, ids=str)
@pytest.mark.parametrize("form", [list, tuple, pa.array, pl.Series, pd.Series, nt.Ragged])
def test_rows_come_back_in_every_way(form, rows):
    ragged, expected = nt.Ragged(form(rows)), [row or [] for row in rows]
    assert (len(ragged), ragged.tolist()) == (len(rows), expected)
    assert ragged.offsets.dtype == np.int64
    assert np.diff(ragged.offsets).tolist() == list(map(len, expected))
    assert nt.Ragged(ragged.values, ragged.offsets).tolist() == expected
    assert pickle.loads(pickle.dumps(ragged)).tolist() == copy.deepcopy(ragged).tolist() == expected
    pa.array(ragged).validate(full=True)
    assert pa.array(ragged).to_pylist() == pl.Series(ragged).to_list() == expected


def test_rows_that_are_arrays_never_go_through_float():
    rows = [np.array([2**62 + 1]), np.array([]), np.array([3, 4], np.uint64), range(2)]
    assert nt.Ragged(rows).tolist() == [[2**62 + 1], [], [3, 4], [0, 1]]
    assert nt.Ragged([np.int8([1]), np.int8([2, 3])]).values.dtype == np.int8
    assert nt.Ragged(pd.Series([[1], np.nan, pd.NA])).tolist() == [[1], [], []]
    assert nt.Ragged(np.ones((2, 3, 1), int)).tolist() == [[[1]] * 3] * 2


def test_a_null_list_is_empty_whatever_it_covers():
    mask = pa.array([False, True, False])
    assert nt.Ragged(pa.ListArray.from_arrays([0, 1, 3, 4], list("abcd"), mask=mask)).tolist() == [
        ["a"],
        [],
        ["d"],
    ]
    assert nt.Ragged(pa.array([[1, 2], None], pa.list_(pa.int8(), 2))).tolist() == [[1, 2], []]
    assert nt.Ragged(pa.nulls(2)).tolist() == nt.Ragged([None, []]).tolist() == [[], []]
    assert len(nt.Ragged([])) == 0


def test_map_calls_once_and_keeps_the_rows():
    index, calls = nt.Index("str"), []

    def add(values):
        calls.append(len(values))
        return index.add(values, null_id=-1)

    ids = nt.Ragged(pa.array([["b", None], [], ["a", "b"]])).map(add)
    assert (ids.tolist(), calls) == ([[0, -1], [], [1, 0]], [4])
    assert ids.map(lambda ids: np.stack([ids, ids], 1)).tolist()[2] == [[1, 1], [0, 0]]
    with pytest.raises(nt.InvalidArgumentError, match="each of the 4 values"):
        ids.map(lambda ids: ids[1:])


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([1, 3], "start at 0"),
        ([0, 2, 1, 3], "never fall, but do at position 2"),
        ([0, 4], "end at 3"),
        ([0, 2], "end at 3"),
        ([], "there are none"),
        ([[0, 3]], "a vector"),
        ([0, None, 3], "is null"),
        ([0.0, 3.0], "type int64"),
        (None, "give offsets"),
    ],
)
def test_bad_offsets(offsets, message):
    with pytest.raises(nt.InvalidArgumentError, match=message):
        nt.Ragged([7, 8, 9], offsets)


def test_offsets_cannot_change_afterwards():
    offsets = np.array([0, 1, 2])
    ragged = nt.Ragged([7, 8], offsets)
    offsets[1] = 99
    assert ragged.tolist() == [[7], [8]] and not ragged.offsets.flags.writeable


@pytest.mark.parametrize("keys", [[[1], [2, 3]], pa.array([[1], [2, 3]]), nt.Ragged([[1], [2]])])
def test_elsewhere_the_error_points_to_ragged(keys):
    with pytest.raises(nt.InvalidArgumentError, match="Ragged"):
        nt.Index("int64").add(keys)


@pytest.mark.heavy
def test_a_tensorflow_ragged_tensor():
    import tensorflow as tf

    assert nt.Ragged(tf.ragged.constant([["a", "b"], []])).tolist() == [[b"a", b"b"], []]
    with pytest.raises(nt.InvalidArgumentError, match="one ragged axis"):
        nt.Ragged(tf.ragged.constant([[[1], [2, 3]]]))
    with pytest.raises(nt.InvalidArgumentError, match="Ragged"):
        nt.Index("int64").add(tf.ragged.constant([[1], [2, 3]]))


@pytest.mark.parametrize(
    "form",
    [
        lambda series: series.to_numpy(),
        lambda series: series.array,
        lambda series: series.tolist(),
        lambda series: [pl.Series(series[0]), None, pl.Series(series[2])],
    ],
)
def test_split_text_with_a_missing_row(form):
    series = pd.Series(["to be", None, "or"]).str.split()
    assert nt.Ragged(form(series)).tolist() == [["to", "be"], [], ["or"]]


def test_empty_rows_are_bags_of_vector_keys_too():
    rows = nt.Ragged(pa.array([[], []], pa.list_(pa.list_(pa.int64()))))
    assert nt.EmbeddingTable("int64", 1, key_shape=2).lookup(rows, pool="sum").shape == (2, 1)


def test_values_with_null_strings_become_an_array():
    assert np.asarray(nt.Ragged([["a", None]]).values).tolist() == ["a", None]
