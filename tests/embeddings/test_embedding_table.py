import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy

import ndtable as nt
from support.embeddings import OPTIMIZERS, gradients, whole_state
from support.table_checks import assert_same

SGD = nt.optim.SGD(1)


@pytest.fixture
def table():
    table = nt.EmbeddingTable("int64", 2)
    table.insert([1, 2, 3], [[1, 10], [2, 20], [4, 40]])
    return table


def touch(table, keys):
    table.update(keys, np.zeros((len(keys), table.dim)), SGD)


def test_reading_changes_nothing(table):
    table.min_count = 2
    before = whole_state(table)
    for options in ({}, {"training": True}, {"pool": "mean", "training": True}):
        table.lookup([[1, 9]], **options)
    assert whole_state(table) == before


def test_an_unseen_key_reads_zeros_or_its_initial_vector_and_a_null_reads_zeros(table):
    assert_same(table[[9, None, 2**70]], np.zeros((3, 2), np.float32))
    initial, *nulls = table.lookup([9, None, 2**70], training=True)
    assert initial.all() and not np.any(nulls)
    table.update([9, None], [[1, 1], [5, 5]], SGD)
    assert (len(table), table[9].tolist()) == (4, (initial - 1).tolist())


def test_initial_vectors_are_uniform_and_depend_only_on_the_seed_and_the_key():
    def initial(keys, dtype="int64", **options):
        return nt.EmbeddingTable(dtype, 50, init_scale=2, **options).lookup(keys, training=True)

    vectors = initial(np.arange(-1000, 1000))
    counts, _ = np.histogram(vectors, 10, (-2, 2))
    assert counts.sum() == vectors.size and (abs(counts - 10_000) < 400).all()
    assert abs(np.corrcoef(vectors.T) - np.eye(50)).max() < 0.1
    assert_same(initial([5, -7], "int8"), vectors[[1005, 993]])
    assert_same(initial(pa.array([5, -7, 5]).dictionary_encode()), vectors[[1005, 993, 1005]])
    assert_same(initial("é", "str"), initial("é", "bytes"))
    assert (initial(5, seed=1) != vectors[1005]).all()
    pairs = initial([["ab", "c"], ["a", "bc"]], "str", key_shape=2)
    assert (pairs[0] != pairs[1]).all()


BAGS = [[1, 2], [], None, [3, 9, None, 3]]
FORMS = [
    list,
    nt.Ragged,
    pa.array,
    pl.Series,
    pd.Series,
    lambda rows: pa.chunked_array(
        [pa.array([[0.0 if isinstance(rows[0][0], float) else 0], *rows[:2]])[1:], rows[2:]]
    ),
    lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
]


@pytest.mark.parametrize("form", FORMS)
def test_pooling_ragged_keys(form, table):
    assert table.lookup(form(BAGS), pool="sum")[:, 1].tolist() == [30, 0, 0, 80]
    assert table.lookup(form(BAGS), pool="mean")[:, 1].tolist() == [15, 0, 0, np.float32(80) / 3]
    weights = [[1.0, -1.0], [], None, [0.5, 7.0, 7.0, 2.0]]
    for given in (form(weights), [1, -1, 0.5, 7, 7, 2]):
        assert table.lookup(form(BAGS), pool="sum", weights=given)[:, 1].tolist() == [
            -10,
            0,
            0,
            100,
        ]
    table.update(form(BAGS), np.full((4, 2), 6), SGD, pool="mean")
    assert table[[1, 2, 3]][:, 0].tolist() == [-2, -1, 0]


@pytest.mark.parametrize("form", [np.array, lambda array: array.tolist()])
def test_pooling_the_last_batch_axis(form, table):
    keys = np.array([[[1, 2], [3, 3]], [[2, 9], [1, 1]]])
    assert table.lookup(form(keys), pool="sum")[..., 0].tolist() == [[3, 8], [2, 2]]
    assert table.lookup(form(keys[0, 0]), pool="mean").tolist() == [1.5, 15]
    for weights in (form(keys), keys.ravel()):
        assert table.lookup(form(keys), pool="sum", weights=weights)[..., 0].tolist() == [
            [5, 24],
            [4, 2],
        ]


def test_pooling_vector_keys_and_nothing_at_all(table):
    voxels = nt.EmbeddingTable("int32", 1, key_shape=2)
    voxels.insert([[0, 1], [1, 0]], [[1], [10]])
    for form in (list, pa.array, nt.Ragged):
        assert voxels.lookup(
            form([[[0, 1], [1, 0]], [], [[1, 0]]]), pool="sum"
        ).ravel().tolist() == [11, 0, 10]
        assert voxels.lookup(form([[], []]), pool="mean").tolist() == [[0], [0]]
    assert table.lookup([], pool="sum").shape == (0, 2)
    assert table.lookup(np.zeros((3, 0), int), pool="mean").tolist() == [[0, 0]] * 3
    table.update([], [], SGD, pool="sum")
    table.update([], [], SGD)
    assert (table.step, len(table)) == (2, 3)


def test_a_key_is_counted_once_an_update_and_its_earlier_gradients_are_dropped():
    table = nt.EmbeddingTable("str", 1, init_scale=0, min_count=3)
    for size in (0, 0, 1):
        table.update(["a"] * 5, np.ones((5, 1)), SGD)
        assert len(table) == size
    assert table["a"] == -5


@pytest.mark.parametrize(
    ("ttl", "pause", "is_admitted"), [(8, 8, True), (8, 10, False), (0, 1, False)]
)
def test_waiting_keys_expire_too(ttl, pause, is_admitted):
    for start in range(3):
        table = nt.EmbeddingTable("int64", 1, min_count=2, ttl=ttl)
        for keys in [[]] * start + [[7]] + [[]] * pause + [[7]]:
            touch(table, keys)
        assert (7 in table) == is_admitted


def test_waiting_keys_are_bounded_and_counted_in_nbytes():
    table, sizes = nt.EmbeddingTable("int64", 64, min_count=2, max_rows=1000), []
    for keys in np.arange(200_000).reshape(-1, 500):
        touch(table, keys)
        sizes.append(table.nbytes)
    assert len(table) == 0 and 2000 * 12 < max(sizes[200:]) <= max(sizes[:200]) < 2000 * 100
    touch(table, [0, 199_999])
    assert table.contains([0, 199_999]).tolist() == [False, True]


def test_a_long_history_takes_no_memory_and_still_orders_the_rows():
    table, sizes = nt.EmbeddingTable("int64", 1), []
    for key in np.arange(5000) * 7 % 40:
        touch(table, [key])
        sizes.append(table.nbytes)
    assert max(sizes[2500:]) <= max(sizes[:500]) < 16_000
    for own in (table.copy(), pickle.loads(pickle.dumps(table)), table):
        own.ttl = 3
        touch(own, [])
        assert set(own.keys()) == set(np.arange(4997, 5000) * 7 % 40)


def test_a_row_takes_under_a_fifth_more_than_16_floats_and_their_state():
    table, keys = nt.EmbeddingTable("int64", 16), np.arange(8000)
    table.update(keys, np.ones((len(keys), 16), np.float32), nt.optim.Adagrad(0.1))
    for own in (table, pickle.loads(pickle.dumps(table))):
        assert 1 < own.nbytes / (len(keys) * 2 * 16 * 4) < 1.2


def test_eviction_takes_the_oldest_writes_and_a_key_that_comes_back_starts_afresh():
    table, rule = nt.EmbeddingTable("int64", 1, max_rows=3200), nt.optim.Adagrad(1)
    table.update([-1], [[3]], rule)
    first = table[-1]
    for key in range(3200):  # all within one step
        table.insert([key], [[key]])
    assert sorted(table.export()[0].tolist()) == list(range(200, 3200))
    table.update([-1], [[3]], rule)
    assert table[-1] == first


def test_limits_hold_from_the_next_write(table):
    touch(table, [3])
    touch(table, [])
    table.ttl = 1
    assert len(table) == 3
    table.insert([4, 5], np.zeros((2, 2)))
    assert sorted(table.export()[0].tolist()) == [3, 4, 5]
    table.max_rows = 1
    assert len(table) == 3
    touch(table, [4])
    assert table.export()[0].tolist() == [4]


def test_clear_drops_the_waiting_keys_but_not_the_clock(table):
    table.min_count = 2
    touch(table, [9])
    table.clear()
    touch(table, [9])
    assert (len(table), table.step, repr(table)) == (
        0,
        2,
        "<EmbeddingTable int64 -> float32[2], 0 entries>",
    )


BAD_CALLS = {
    r"shape \[2,2\] for gradient, got \[2\]": lambda t: t.update([1, 9], [1, 1], SGD),
    r"shape \[1,2\] for gradient, got \[2,2\]": lambda t: t.update(
        [[1, 9]], np.ones((2, 2)), SGD, pool="sum"
    ),
    r"for gradient, got \[\]": lambda t: t.update([1], np.float32(1), SGD),
    "Gradient at position 0 is null": lambda t: t.update([1], [[1, None]], SGD),
    "Key at position 1 does not fit": lambda t: t.update([1, 2**70], np.ones((2, 2)), SGD),
    "Key at position 0 is null": lambda t: t.insert([None], [[1, 1]]),
    "must come from ndtable.optim": lambda t: t.update([1], [[1, 1]], "sgd"),
    "pool must be": lambda t: t.lookup([[1]], pool="max"),
    "only for pool='sum'": lambda t: t.lookup([[1]], pool="mean", weights=[1]),
    "not for pool=None": lambda t: t.update([1], [[1, 1]], SGD, weights=[1]),
    r"shape \[3\] for weight": lambda t: t.lookup([[1], [2, 3]], pool="sum", weights=[1, 1]),
    "as long as those of the keys": lambda t: t.lookup(
        [[1], [2, 3]], pool="sum", weights=[[1, 1], [1]]
    ),
    "Each bag must be a list of keys": lambda t: t.lookup(1, pool="sum"),
    "Ragged": lambda t: t.lookup([[1], [2, 3]]),
    "needs 5 rows, more than max_rows=4": lambda t: touch(t, [1, 2, 3, 8, 9, 9]),
    "needs 6 rows, more than max_rows=4": lambda t: t.insert([*range(6)] * 2, np.ones((12, 2))),
    "min_count must be at least 1": lambda t: setattr(t, "min_count", 0),
    "max_rows must be at least 1": lambda t: setattr(t, "max_rows", 0),
    "ttl must be at least 0": lambda t: setattr(t, "ttl", -1),
    "ttl must be an integer": lambda t: setattr(t, "ttl", np.inf),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_changes_nothing(message, table):
    table.max_rows = 4
    before = whole_state(table)
    with pytest.raises(nt.Error, match=message):
        BAD_CALLS[message](table)
    assert whole_state(table) == before


def test_text_that_is_not_utf8_is_refused_by_its_position_even_if_it_would_only_wait():
    table = nt.EmbeddingTable("str", 1, min_count=2)
    with pytest.raises(nt.InvalidArgumentError, match="position 2 is not valid UTF-8"):
        touch(table, [b"a", b"a", b"\xff"])
    assert (table.step, table.nbytes) == (0, 0)


@pytest.mark.parametrize("number", [-1, np.nan, np.inf, 1e39, 10**400, "1", None])
def test_a_bad_setting(number):
    for make in (
        lambda: nt.EmbeddingTable("int64", 2, init_scale=number),
        lambda: nt.optim.SGD(number),
        lambda: nt.optim.Adagrad(1, eps=number),
        lambda: nt.optim.Adagrad(1, initial_accumulator_value=number),
        lambda: nt.optim.Adam(1, betas=(0.9, number)),
        lambda: nt.optim.Adam(1, eps=number),
    ):
        with pytest.raises(nt.InvalidArgumentError, match="must be"):
            make()


@pytest.mark.parametrize("dim", [0, -1, 1.5, 2**40])
def test_a_bad_dim(dim):
    with pytest.raises(nt.Error, match=r"dim must be|limit"):
        nt.EmbeddingTable("int64", dim)


@pytest.mark.parametrize("rule", OPTIMIZERS, ids=repr)
def test_optimizers_are_frozen_values(rule):
    assert pickle.loads(pickle.dumps(rule)) == copy.deepcopy(rule) == dataclasses.replace(rule)
    assert hash(rule) == hash(dataclasses.replace(rule, lr=np.float64(rule.lr)))
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.lr = 1


def test_a_mapped_table_reads_and_pools_but_is_not_written(table, tmp_path):
    table.update([1], gradients(np.random.default_rng(0), 1, 2), nt.optim.Adam(0.1))
    table.save(tmp_path / "table")
    mapped = nt.load(tmp_path / "table", mmap=True)
    assert (type(mapped), mapped.read_only, mapped.step) == (nt.EmbeddingTable, True, 1)
    assert_same(*(each.lookup(BAGS, pool="mean", training=True) for each in (mapped, table)))
    for write in (
        lambda: touch(mapped, [1]),
        lambda: mapped.insert([1], [[0, 0]]),
        mapped.clear,
        lambda: mapped.remove([1]),
        lambda: setattr(mapped, "ttl", 1),
    ):
        with pytest.raises(nt.FailedPreconditionError, match="read-only"):
            write()
    assert_same(safetensors.numpy.load_file(tmp_path / "table")["values"], table.export()[1])


def test_only_what_is_new_writes_format_2(table):
    assert b'"version":"2"' in whole_state(table)
    assert b'"version":"1"' in whole_state(nt.HashTable("int64", "float32", value_shape=2))


@pytest.mark.parametrize(
    ("dtype", "bag"),
    [
        ("int32", [[2, 2**40, None, 2**70]]),
        ("uint64", np.ma.masked_equal([[2, -1, 7, -2]], 7)),
        ("str", [["2", "\ud800", None, "\udfff"]]),
        ("str", np.ma.masked_equal(np.array([["2", "\ud800", "", "\udfff"]]), "")),
    ],
)
def test_a_mean_counts_keys_that_the_table_could_never_hold(dtype, bag):
    table = nt.EmbeddingTable(dtype, 1)
    table[bag[0][0]] = [12]
    assert table.lookup(bag, pool="mean").tolist() == [[4]]


def test_the_weight_of_a_null_key_may_be_null():
    table = nt.EmbeddingTable("int64", 1)
    table.insert([1, 2], [[1], [10]])
    sums = table.lookup([[1, None], [2]], pool="sum", weights=[[2.0, None], [3.0]])
    assert sums.tolist() == [[2], [30]]
    with pytest.raises(nt.InvalidArgumentError, match="position 0 is null"):
        table.lookup([[1, None], [2]], pool="sum", weights=[[None, None], [3.0]])


@pytest.mark.parametrize(
    ("name", "message"),
    [("seed", "cannot be changed"), ("init_scale", "cannot be changed"), ("tll", "no setting")],
)
def test_the_core_refuses_changes_to_fixed_and_unknown_settings(table, name, message):
    before = table._core.settings
    with pytest.raises(nt.InvalidArgumentError, match=message):
        table._core.update_settings({"max_rows": 7, name: 5})
    assert table._core.settings == before


def test_the_core_refuses_an_unknown_setting_of_a_new_table(table):
    with pytest.raises(nt.InvalidArgumentError, match="no setting tll"):
        type(table._core)(table._table_schema.key, 2, {**table._core.settings, "tll": 5})


@pytest.mark.parametrize("optimizer", [SGD, nt.optim.Adagrad(1, rowwise=True), nt.optim.Adam(1)])
def test_an_optimizer_holds_only_its_fields_and_its_copies_train_alike(table, optimizer):
    assert vars(optimizer) == dataclasses.asdict(optimizer)
    assert b"_checked" not in pickle.dumps(optimizer)
    expected = table.copy()
    for same in [copy.copy(optimizer), pickle.loads(pickle.dumps(optimizer))]:
        table.update([1], [[1, 2]], same)
        expected.update([1], [[1, 2]], optimizer)
    assert table.lookup([1]).tolist() == expected.lookup([1]).tolist() != [[1, 10]]
