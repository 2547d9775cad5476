"""`EmbeddingCollection`: its batches, its errors, and that its updates are whole."""

from collections import OrderedDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from ndtable.optim import SGD, Adagrad, Adam

COLUMNS = {"user": [7, 9, 7], "city": ["Oslo", None, "Lima"], "tags": [["a", "b"], [], ["b"]]}
GRADS = np.arange(18, dtype=np.float32).reshape(3, 6)


@pytest.fixture
def features():
    return nt.EmbeddingCollection(
        {"user": "int64", "city": "str", "tags": "str"}, 2, pool={"tags": "sum"}
    )


def state(collection):
    return [table.to_bytes() for table in collection.tables.values()]


@pytest.mark.parametrize(
    "form",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        pa.record_batch,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: pa.table(columns).to_struct_array(),
        lambda columns: pl.DataFrame(columns).cast({"city": pl.Categorical, "user": pl.UInt8}),
    ],
)
def test_columns_are_found_by_name(features, form):
    tables = features.tables
    expected = [
        tables[name].lookup(keys, pool="sum" if name == "tags" else None, training=True)
        for name, keys in COLUMNS.items()
    ]
    batch = form({"label": [0.5, 1, 0], **dict(reversed(COLUMNS.items()))})
    np.testing.assert_array_equal(features.lookup(batch, training=True), np.hstack(expected))


@pytest.mark.parametrize(
    "form",
    [np.array, np.asfortranarray, list, lambda rows: np.array(rows, ">u2"), np.ma.masked_array],
)
def test_a_matrix_has_a_column_for_each_feature(form):
    features = nt.EmbeddingCollection({"a": "int64", "b": "int32", "c": "uint8"}, 2)
    expected = features.lookup({"a": [1, 4], "b": [2, 5], "c": [3, 6]}, training=True)
    vectors = features.lookup(form([[1, 2, 3], [4, 5, 6]]), training=True)
    np.testing.assert_array_equal(vectors, expected)
    assert expected.all()


def test_nulls_in_a_matrix_read_zeros():
    features = nt.EmbeddingCollection({"a": "int64", "b": "int64"}, 1)
    for matrix in ([[1, None], [None, 4]], np.ma.masked_equal([[1, 0], [0, 4]], 0)):
        assert (features.lookup(matrix, training=True) != 0).tolist() == [[1, 0], [0, 1]]


def test_a_batch_may_be_empty(features):
    batch = {name: [] for name in COLUMNS}
    assert features.lookup(batch).shape == (0, 6)
    features.update(batch, np.zeros((0, 6)), SGD(1))
    assert [table.step for table in features.tables.values()] == [1, 1, 1]
    numbers = nt.EmbeddingCollection({"a": "int64", "b": "int64"}, 3)
    assert numbers.lookup(np.zeros((0, 2), int)).shape == (0, 6)


@pytest.mark.parametrize("dtype", ["str", "int64", "float64"])
@pytest.mark.parametrize(
    "column",
    [
        [np.nan, np.nan],
        np.full(2, np.nan, np.float32),
        pd.Series([np.nan, np.nan]),
        pd.Series([None, None], dtype="str").str.split("|"),
    ],
)
def test_a_pooled_column_of_nothing_but_nan_holds_empty_bags(dtype, column):
    features = nt.EmbeddingCollection({"tags": dtype}, dim=3, pool={"tags": "sum"})
    batch = {"tags": column}
    features.update(batch, np.ones((2, 3)), SGD(0.1), weights=batch)
    assert np.array_equal(features.lookup(batch, training=True), np.zeros((2, 3)))
    assert len(features.tables["tags"]) == 0


def test_a_record_without_a_column_crosses_others():
    pair = {"user": "int64", "city": "str"}
    features = nt.EmbeddingCollection({"user": "int64", "pair": pair}, 2)
    expected = features.tables["pair"].lookup([(7, "Oslo"), None, (7, "Lima")], training=True)
    for batch in (COLUMNS, pl.DataFrame(COLUMNS), pa.table(COLUMNS).to_reader()):
        np.testing.assert_array_equal(features.lookup(batch, training=True)[:, 2:], expected)
    own = features.lookup({"user": [1], "city": ["Rome"], "pair": [(7, "Oslo")]}, training=True)
    np.testing.assert_array_equal(own[0, 2:], expected[0])
    with pytest.raises(nt.InvalidArgumentError, match=r"'pair' has no column.*field 'city'"):
        features.lookup({"user": [1]})


def test_its_members_describe_the_matrix():
    items = nt.EmbeddingTable("str", 3)
    features = nt.EmbeddingCollection({"user": "int64", "item": items, "last": items}, 2)
    assert dict(features.slices) == {"user": slice(0, 2), "item": slice(2, 5), "last": slice(5, 8)}
    assert features.output_dim == 8
    assert features.tables["item"] is features.tables["last"] is items
    assert features.nbytes == items.nbytes + features.tables["user"].nbytes
    assert repr(features) == "<EmbeddingCollection of 3 features in 2 tables, output_dim=8>"
    for mapping in (features.tables, features.slices):
        with pytest.raises(TypeError):
            mapping["item"] = None


def test_names_become_plain_text():
    features = nt.EmbeddingCollection(dict.fromkeys(np.array(["a", "b"]), "int64"), 1)
    assert set(map(type, features.tables)) == {str}
    with pytest.raises(nt.InvalidArgumentError, match="Feature 'b' has no column"):
        features.lookup({"a": [1]})


def test_finding_names_takes_few_comparisons():
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return super().__eq__(other)

    names = [Name(number) for number in range(200)]
    features = nt.EmbeddingCollection(dict.fromkeys(names, "int64"), 1, pool=dict.fromkeys(names))
    batch, optimizers = OrderedDict.fromkeys(names, (1,)), dict.fromkeys(names, SGD(1))
    features.update(batch, np.ones((1, 200)), optimizers, weights=dict.fromkeys(names))
    assert Name.comparisons < 20 * len(names)


def test_a_seed_comes_from_the_collection_and_the_name():
    def seeds(names, seed):
        made = nt.EmbeddingCollection(dict.fromkeys(names, "int64"), 1, seed=seed, ttl=5)
        assert {table.ttl for table in made.tables.values()} == {5}
        return {name: table.seed for name, table in made.tables.items()}

    assert seeds("ab", 1) == seeds("ba", 1)
    assert len({*seeds("ab", 1).values(), *seeds("ab", 2).values()}) == 4
    assert seeds("a", 0) == {"a": 4180199910021036473}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({}, 2), {}, "at least one feature"),
        ((["user"], 2), {}, "must be a dict"),
        (({1: "int64"}, 2), {}, "must be a str"),
        (({"user": "int64"},), {}, "'user' needs an EmbeddingTable, or a key dtype and dim"),
        (({"user": nt.Index("int64")},), {}, "'user' needs an EmbeddingTable.*only <Index"),
        (({"user": "complex64"}, 2), {}, "Feature 'user'"),
        (({"user": nt.Index("int64")}, 2), {}, "Feature 'user'"),
        (({"user": "int64"}, 2), {"pool": "sum"}, "pool must be a dict"),
        (({"user": "int64"}, 2), {"pool": {"tags": "sum"}}, "'tags', which is not a feature"),
        (({"user": "int64"}, 2), {"pool": {"user": "max"}}, "Feature 'user': pool must be"),
    ],
)
def test_bad_features_are_refused(arguments, options, message):
    with pytest.raises(nt.InvalidArgumentError, match=message):
        nt.EmbeddingCollection(*arguments, **options)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"user": [1], "tags": [[]]}, "Feature 'city' has no column"),
        (pl.DataFrame(COLUMNS).drop("tags"), "Feature 'tags' has no column"),
        (COLUMNS | {"city": ["Oslo"]}, "Feature 'city' has 1 rows, but feature 'user' has 3"),
        (COLUMNS | {"tags": [["a"]] * 4}, "Feature 'tags' has 4 rows"),
        (COLUMNS | {"city": [1, 2, 3]}, "Feature 'city': .*str"),
        (COLUMNS | {"user": np.ones(3)}, "Feature 'user': .*float64"),
        (COLUMNS | {"user": [[1], [2], [3]]}, "Feature 'user': .*unless pool names"),
        (COLUMNS | {"user": 7}, "Feature 'user': Each row"),
        (COLUMNS | {"tags": ["a", "b", "c"]}, "Feature 'tags': .*a list of keys"),
        (pd.DataFrame([[1, 2, 3, 4]], columns=[*COLUMNS, "user"]), "'user' stands twice"),
        (np.ones((3, 2), int), "each of the 3 features"),
        (np.ones((3, 3)), "integer matrix.*float64"),
        (None, "A batch must be"),
        ([{"user": 1, "city": "Oslo", "tags": []}], "this list is not one$"),
        ((np.arange(3),) * 3, "A tuple could hold rows or columns"),
    ],
)
def test_a_bad_batch_names_its_feature_and_changes_nothing(features, batch, message):
    before = state(features)
    with pytest.raises(nt.InvalidArgumentError, match=message):
        features.lookup(batch)
    with pytest.raises(nt.InvalidArgumentError, match=message):
        features.update(batch, GRADS, SGD(1))
    assert state(features) == before


def with_number(row, column, number):
    grads = GRADS.copy()
    grads[row, column] = number
    return grads


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grads": GRADS[:2]}, r"Expected shape \[3,6\] for gradient"),
        ({"grads": with_number(2, 3, np.nan)}, "Feature 'city': Gradient at position 2"),
        ({"grads": with_number(2, 4, 3e38)}, "Feature 'tags': The step for the key at position 1"),
        ({"weights": {"tags": [1, np.inf, 1]}}, "Feature 'tags': Weight at position 1"),
        ({"weights": {"tags": [1]}}, "Feature 'tags': "),
        ({"weights": {"user": [1, 1, 1]}}, "Feature 'user': weights are only for pool='sum'"),
        ({"weights": {"age": [1]}}, "'age', which is not a feature"),
        ({"batch": COLUMNS | {"user": [1, 2**63, 3]}}, "Feature 'user': .*1 does not fit"),
        ({"batch": COLUMNS | {"city": [b"a", b"\xff", b""]}}, "Feature 'city': .*UTF-8"),
        ({"optimizer": "sgd"}, "must come from ndtable.optim"),
        ({"optimizer": {"user": SGD(1), "tags": SGD(1)}}, "'city' has no optimizer"),
    ],
)
def test_a_bad_update_changes_no_table(features, changes, message):
    before = state(features)
    with pytest.raises(nt.InvalidArgumentError, match=message):
        features.update(**{"batch": COLUMNS, "grads": GRADS, "optimizer": SGD(10)} | changes)
    assert state(features) == before


def test_the_gradient_of_a_null_or_an_empty_bag_is_ignored(features):
    grads = GRADS.copy()
    grads[1, 2:] = np.nan
    features.update(COLUMNS, grads, SGD(1))
    assert [len(table) for table in features.tables.values()] == [2, 2, 2]


def test_a_table_that_refuses_holds_back_the_others_and_their_deltas(features, tmp_path):
    user, tags = features.tables["user"], features.tables["tags"]
    user.publish(tmp_path / "0")
    twin = user.copy()
    tags.max_rows = 1
    before = state(features)
    with pytest.raises(nt.ResourceExhaustedError, match="Feature 'tags': One write needs 2 rows"):
        features.update(COLUMNS, GRADS, Adagrad(1))
    assert state(features) == before
    twin.publish(tmp_path / "twin0")
    assert (user.publish(tmp_path / "1"), twin.publish(tmp_path / "twin1")) == (1, 1)
    assert abs((tmp_path / "1").stat().st_size - (tmp_path / "twin1").stat().st_size) < 8

    tags.max_rows = None
    tags.update(["a"], [[1, 1]], Adam(1))
    with pytest.raises(nt.FailedPreconditionError, match="Feature 'tags': The table holds"):
        features.update(COLUMNS, GRADS, Adagrad(1))
    assert len(user) == user.step == 0


def test_features_that_share_a_table_share_its_optimizer():
    items = nt.EmbeddingTable("int64", 1, init_scale=0)
    features = nt.EmbeddingCollection({"a": items, "b": items, "c": "int64"}, 1, init_scale=0)
    with pytest.raises(nt.InvalidArgumentError, match="Feature 'b': Features that share"):
        features.update([[1, 1, 1]], [[1, 1, 1]], {"a": SGD(1), "b": SGD(2), "c": SGD(1)})
    features.update([[1, 1, 1]], [[1, 2, 4]], {"b": SGD(1), "c": SGD(2)})
    assert features.lookup([[1, 1, 1]]).tolist() == [[-3, -3, -8]] and items.step == 1


def test_times_keep_their_kind_of_zone():
    naive = pd.Series(pd.to_datetime(["2024-05-01 09:00"]))
    zoned = naive.dt.tz_localize("Europe/Oslo")
    times = nt.EmbeddingTable("datetime64[s]", 1)
    features = nt.EmbeddingCollection({"start": times, "end": times})
    with pytest.raises(nt.DTypeError, match=r"Feature 'end': .*naive"):
        features.update({"start": zoned, "end": naive}, [[1, 1]], SGD(1))
    features.update({"start": zoned, "end": zoned}, [[1, 1]], SGD(1))
    with pytest.raises(nt.DTypeError, match=r"Feature 'start': .*naive"):
        features.lookup({"start": naive, "end": naive})


@pytest.mark.usefixtures("in_process")
def test_every_sharded_table_is_asked_before_any_is_waited_for(monkeypatch):
    tables = {name: ShardedEmbeddingTable("int64", 1, num_shards=2) for name in "ab"}
    features, events = nt.EmbeddingCollection(tables | {"c": "int64"}, 1), []
    submit = type(tables["a"]._actors)._submit

    def noting(*arguments):
        events.append("ask")
        wait = submit(*arguments)
        return lambda: events.append("wait") or wait()

    monkeypatch.setattr(type(tables["a"]._actors), "_submit", noting)
    features.lookup([[1, 2, 3]])
    features.update([[1, 2, 3]], [[1, 1, 1]], SGD(1))
    assert events == ["ask", "ask", "wait", "wait"] * 3  # the second round checks the updates

    with pytest.raises(nt.InvalidArgumentError, match="Feature 'b': Gradient at position 1"):
        features.update([[1, 2, 3], [4, 5, 6]], [[1, 1, 1], [1, np.nan, 1]], SGD(1))
    assert [table.step for table in features.tables.values()] == [1, 1, 1]
    with pytest.raises(nt.FailedPreconditionError, match="feature 'a' has <Sharded"):
        features.nbytes  # noqa: B018


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("base", "options"), [(nt.EmbeddingTable, {}), (ShardedEmbeddingTable, {"num_shards": 2})]
)
def test_a_subclass_sees_its_update_and_may_hold_back_the_others(base, options):
    class Halving(base):
        def update(self, keys, grads, optimizer):
            if 13 in keys:
                raise nt.FailedPreconditionError("Unlucky")
            super().update(keys, grads / 2, optimizer)

    sharded = ShardedEmbeddingTable("int64", 1, num_shards=2, init_scale=0)
    tables = {"a": sharded, "b": Halving("int64", 1, init_scale=0, **options), "c": "int64"}
    features = nt.EmbeddingCollection(tables, 1, init_scale=0)
    features.update([[1, 1, 1]], [[1, 1, 1]], SGD(1))
    with pytest.raises(nt.FailedPreconditionError, match="Feature 'b': Unlucky"):
        features.update([[1, 13, 1]], [[1, 1, 1]], SGD(1))
    with pytest.raises(nt.InvalidArgumentError, match="Feature 'a': Gradient"):
        features.update([[1, 1, 1]], [[np.nan, 1, 1]], SGD(1))
    assert features.lookup([[1, 1, 1]]).tolist() == [[-1, -0.5, -1]]
