"""A tuple that could hold either keys or their columns is refused."""

import numpy as np
import pandas as pd
import pytest

import ndtable as nt

SGD, ONES = nt.optim.SGD(1), np.ones((2, 1))


def refused():
    return pytest.raises(nt.InvalidArgumentError, match=r"np\.stack\(columns, axis=-1\)")


@pytest.fixture
def grid():
    return nt.Index.from_keys([[1, 3], [2, 4]], key_ndim=1)


@pytest.mark.parametrize(
    "column", [list, tuple, np.array, pd.Series, lambda xs: range(xs[0], xs[1] + 1)]
)
def test_two_columns_between_brackets(grid, column):
    xs, ys = column([1, 2]), column([3, 4])
    with refused():
        grid[xs, ys]
    assert grid[np.stack([xs, ys], axis=-1)].tolist() == [0, 1]


@pytest.mark.parametrize("shape", [(1,), (5,), (5, 2), (2, 2)])
def test_columns_of_any_shape(grid, shape):
    with refused():
        grid[np.ones(shape, int), np.ones(shape, int)]


@pytest.mark.parametrize("dtype", ["int64", "uint8", "str", "datetime64[D]"])
@pytest.mark.parametrize("form", [tuple, lambda matrix: tuple(map(list, matrix))])
def test_every_call(dtype, form, tmp_path):
    matrix = np.array([[1, 2], [3, 4]]).astype(dtype)
    index, table = nt.Index(dtype, key_shape=2), nt.HashTable(dtype, "int64", key_shape=2)
    vectors = nt.EmbeddingTable(dtype, 1, key_shape=2)
    vectors.publish(tmp_path / "full")
    replica = nt.Replica(tmp_path / "full")
    dense = nt.lookup.DenseHashTable(dtype, "int64", 0, matrix[0, ::-1], matrix[1, ::-1])
    for call in [
        *(index.add, index.lookup, index.contains, index.remove, table.lookup, dense.lookup),
        *(vectors.lookup, replica.lookup, replica.contains, dense.remove),
        lambda keys: table.insert(keys, 1),
        lambda keys: table.accumulate(keys, 1),
        lambda keys: table.import_values(keys, [1, 2]),
        lambda keys: dense.insert(keys, [1, 2]),
        lambda keys: vectors.insert(keys, ONES),
        lambda keys: vectors.update(keys, ONES, SGD),
        lambda keys: vectors.lookup(keys, pool="sum"),
        lambda keys: vectors.update(keys, [1], SGD, pool="mean"),
        lambda keys: nt.Index.from_keys(keys, key_ndim=1),
        lambda keys: nt.HashTable.from_arrays(keys, [1, 2], key_ndim=1),
    ]:
        with refused():
            call(form(matrix))
    xs, ys = map(tuple, matrix)
    for one in (index, table, vectors, replica, dense):
        with refused():
            one[xs, ys]
    for one, values in ((table, 1), (vectors, ONES)):
        with refused():
            one[xs, ys] = values
    assert len(index) == len(table) == len(vectors) == dense.size() == 0


def test_three_columns():
    with refused():
        nt.Index("int64", key_shape=3).add(np.nonzero(np.ones((1, 1, 3))))


def test_what_can_mean_only_one_thing_is_taken(grid):
    assert grid[2, 4] == 1
    assert grid[[(2, 4), (1, 3)]].tolist() == [1, 0]
    assert grid.lookup(((2, 4), (1, 3))).tolist() == [1, 0]
    assert grid[[2, 4], [1, 3], [0, 0]].tolist() == [1, 0, -1]
    assert nt.Index.from_keys([1, 2])[[1, 2], [2, 3]].tolist() == [[0, 1], [1, -1]]
    assert nt.Index("int64", key_shape=(2, 2)).add(([1, 2], [3, 4])) == 0


def test_tuples_that_could_be_records_or_their_columns():
    pairs = nt.Index.from_keys({"x": [1, 2], "y": np.int8([3, 4])})
    xs, ys = zip((1, 3), (2, 4), strict=True)
    with pytest.raises(nt.InvalidArgumentError, match="records as a list, and columns as a dict"):
        pairs[xs, ys]
    assert pairs[list(xs), list(ys)].tolist() == [0, 1]
    assert nt.Index.from_keys({"x": [1, 2], "y": ["a", "b"]})[(2, "b"), (1, "a")].tolist() == [1, 0]
