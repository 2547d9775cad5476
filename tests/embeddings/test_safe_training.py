"""No write ruins a row or drops its optimizer state, in a local table or a sharded one."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

import ndtable as nt
from ndtable._embeddings import pooling
from ndtable.distributed import ShardedEmbeddingTable, _handle
from ndtable.optim import SGD, Adagrad, Adam, AdamW
from support.embeddings import OPTIMIZERS, whole_state
from support.shards import ActorsInProcess
from support.table_checks import numbered

STATEFUL = [Adagrad(1), Adagrad(1, rowwise=True), Adam(1)]
NOT_FINITE = [np.nan, np.inf, -np.inf]


@pytest.fixture(params=["local", "sharded"])
def make(request, monkeypatch):
    if request.param == "local":
        return nt.EmbeddingTable
    monkeypatch.setattr(_handle, "Actors", ActorsInProcess)
    monkeypatch.setattr(ActorsInProcess, "shards", {})
    return lambda *arguments, **options: ShardedEmbeddingTable(*arguments, num_shards=3, **options)


def state_of(table):
    if isinstance(table, nt.EmbeddingTable):
        return whole_state(table)
    return [whole_state(shard._table) for shard in ActorsInProcess.shards[table._actors.identity]]


def assert_refused(table, call, match, error=nt.InvalidArgumentError):
    before = state_of(table)
    with pytest.raises(error, match=match):
        call()
    assert state_of(table) == before


def test_sgd_leaves_the_state_of_other_rows_alone(make):
    table = make("int64", 1, init_scale=0)
    for _ in range(4):
        table.update([1], [[1]], Adagrad(1))
        table.update([2], [[1]], SGD(1))
    np.testing.assert_allclose(table[[1, 2]], [[-2.784457], [-4]], rtol=1e-6)


@pytest.mark.parametrize("rule", STATEFUL, ids=repr)
def test_sgd_leaves_the_state_of_its_own_rows_alone_and_adds_fresh_ones(make, rule):
    mixed, plain = make("str", 2), make("str", 2)
    for step in range(1, 4):
        mixed.update(["oak", f"new{step}"], np.ones((2, 2)), SGD(0))
        for table in (mixed, plain):
            table.update(["oak", f"new{step}"], np.full((2, 2), step), rule)
    keys = ["oak", "new1", "new2", "new3"]
    assert mixed[keys].tobytes() == plain[keys].tobytes()


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(STATEFUL, 2)), ids=repr)
def test_another_kind_of_state_needs_a_reset(make, first, second):
    table, fresh = make("int64", 2), make("int64", 2)
    keys, grads = np.arange(20), np.arange(40.0).reshape(20, 2)
    table.update(keys, grads, first)
    table.update(keys, grads, SGD(1))
    assert_refused(
        table,
        lambda: table.update([5, 99], grads[:2], second),
        r"state of .*Ada.* reset_optimizer_state\(\)",
        nt.FailedPreconditionError,
    )
    fresh.insert(keys, table[keys])
    table.reset_optimizer_state()
    assert (table.step, table[keys].tobytes()) == (2, fresh[keys].tobytes())
    for each in (table, fresh):
        each.update(keys, grads, second)
    assert table[keys].tobytes() == fresh[keys].tobytes()


def test_a_reset_starts_the_same_kind_afresh(make):
    table = make("int64", 1, init_scale=0)
    for _ in range(3):
        table.update([1], [[5]], Adagrad(1))
        table.reset_optimizer_state()
    assert table[1] == -3


def test_clear_drops_the_kind_of_state():
    table = nt.EmbeddingTable("int64", 1, init_scale=0)
    table.update([1], [[5]], Adagrad(1))
    table.clear()
    table.update([1], [[5]], Adam(1))
    assert table[1] == pytest.approx(-1)


def test_a_file_keeps_the_state_after_sgd_and_a_reset_frees_it(tmp_path):
    table, keys = nt.EmbeddingTable("int64", 64), np.arange(1000)
    for rule in (Adam(1), SGD(1)):
        table.update(keys, np.ones((1000, 64)), rule)
    table.save(tmp_path / "table")
    loaded = nt.load(tmp_path / "table")
    with pytest.raises(nt.FailedPreconditionError, match="state of Adam"):
        loaded.update(keys, np.ones((1000, 64)), Adagrad(1))
    with pytest.raises(nt.FailedPreconditionError, match="read-only"):
        nt.load(tmp_path / "table", mmap=True).reset_optimizer_state()
    before = loaded.nbytes
    loaded.reset_optimizer_state()
    assert before - loaded.nbytes >= 1000 * 128 * 4
    assert whole_state(loaded.copy()) == whole_state(nt.from_bytes(loaded.to_bytes()))


@pytest.mark.parametrize("number", NOT_FINITE)
@pytest.mark.parametrize(("dtype", "size"), [("int64", 9), ("str", 9), ("int64", 30_000)])
def test_a_number_that_is_not_finite_is_refused_by_its_position(make, dtype, size, number):
    table, keys = make(dtype, 19, min_count=2), numbered(range(size), dtype)
    ones = np.ones((size, 19), np.float32)
    table.insert(keys[:3], ones[:3])
    spoiled, at = ones.copy(), size - 2  # which is the gradient of a key that would only wait
    spoiled[at:, -1] = number
    bags, weights = keys.reshape(-1, 3), spoiled[:, -1]
    for message, call in {
        f"Gradient at position {at} ": lambda: table.update(keys, spoiled, Adam(1)),
        f"Gradient at position {size // 3 - 2} ": lambda: table.update(
            bags, spoiled[-len(bags) :].astype(float), SGD(1), pool="mean"
        ),
        f"Weight at position {at} ": lambda: table.update(
            bags, 0 * ones[: len(bags)], SGD(1), pool="sum", weights=weights
        ),
        f"Vector at position {at} ": lambda: table.insert(keys, spoiled),
    }.items():
        assert_refused(table, call, message + "is not finite")


@pytest.mark.parametrize("number", NOT_FINITE)
@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        ("int64", [1, None]),
        ("str", pa.array(["oak", None]).dictionary_encode()),
        ("datetime64[s]", np.array([1, "NaT"], "datetime64[s]")),
    ],
)
def test_the_numbers_of_null_keys_and_empty_bags_are_ignored(make, dtype, keys, number):
    table = make(dtype, 1, init_scale=0)
    table.update(keys, [[1], [number]], SGD(1))
    table.update(nt.Ragged(keys, [0, 1, 1, 2]), [[1], [number], [number]], SGD(1), pool="mean")
    table.update(nt.Ragged(keys, [0, 2]), [[1]], SGD(1), pool="sum", weights=[1, number])
    assert (len(table), table[keys].tolist()) == (1, [[-3], [0]])


OVERFLOWS = {
    "a sum": (SGD(1e-30), [3e38, 3e38]),
    "a step": (SGD(1e30), [1e10, 0]),
    "a vector": (SGD(1), [-1e38, 0]),
    "Adagrad's sum": (Adagrad(1), [1e20, 0]),
    "a row-wise sum": (Adagrad(1, rowwise=True), [1e20, 0]),
    "Adam's square": (Adam(1), [1e20, 0]),
    "SGD's decay": (SGD(1, weight_decay=3), [0, 0]),
    "AdamW's decay": (AdamW(1, weight_decay=3), [0, 0]),
    "AdamW's square": (AdamW(1), [1e20, 0]),
    "0 / 0 in Adagrad": (Adagrad(1, eps=0), [1, -1]),
    "0 / 0 in Adam": (Adam(1, eps=0), [1, -1]),
    "a square that underflows": (Adagrad(1, eps=0), [1e-30, 0]),
}


@pytest.mark.parametrize("case", OVERFLOWS)
def test_finite_gradients_that_overflow_change_nothing(make, case):
    (rule, own), table = OVERFLOWS[case], make("int64", 1)
    table.insert([77], [[3e38]])
    keys, grads = [*range(20), 77, 77], np.c_[[1] * 20 + own]
    assert_refused(table, lambda: table.update(keys, grads, rule), "position 20 is not finite")


def test_a_weight_or_a_new_row_can_overflow_too(make):
    table = make("str", 1, init_scale=3e38)
    huge = np.sign(table.lookup([["elm"]], pool="sum", training=True)) * -3.4e38
    assert_refused(table, lambda: table.update([None, "elm"], [[1], *huge], SGD(1)), "position 1 ")
    assert_refused(
        table,
        lambda: table.update([["oak", "elm"]], [[1e20]], SGD(0), pool="sum", weights=[1, 1e20]),
        "position 1 ",
    )


@pytest.mark.parametrize("rule", OPTIMIZERS, ids=repr)
def test_a_huge_gradient_that_does_not_overflow_disturbs_no_other_row(make, rule):
    rng, tables = np.random.default_rng(0), [make("int64", 5, min_count=2) for _ in range(2)]
    for _ in range(4):
        bags, grads = rng.integers(40, size=(20, 3)), rng.standard_normal((20, 5))
        bags[0] = -1
        for table, size in zip(tables, (1, 1e18), strict=True):
            grads[0] = size
            table.update(bags, grads, rule, pool="mean")
    assert tables[0][range(40)].tobytes() == tables[1][range(40)].tobytes()
    assert np.isfinite(tables[1][-1]).all()


@pytest.mark.parametrize("decays", [False, True])
def test_no_gradients_and_no_settings_leave_a_number_that_is_not_finite(decays):
    rng, refusals = np.random.default_rng(0), 0

    def power(low, high):
        return 10.0 ** rng.uniform(low, high)

    for kind in range(120):
        table = nt.EmbeddingTable("int64", 3, init_scale=rng.choice([1, 3.4e38]))
        for _ in range(20):
            lr, eps = power(-5, rng.choice([0, 38])), power(rng.choice([-46, -10]), 0)
            betas = tuple(rng.choice([0, 0.9, 1 - 1e-9], 2))
            decay = decays * rng.choice([power(-5, 1), power(-5, 38), 1, 0.5 / lr, 1 / lr])
            rule = [
                SGD(lr, weight_decay=decay),
                Adagrad(lr, eps, weight_decay=decay),
                Adagrad(lr, eps, rowwise=True, weight_decay=decay),
                Adam(lr, betas, eps, decay),
                AdamW(lr, betas, eps, decay),
            ]
            grads = rng.integers(-1, 2, (4, 3)) * power(-30, 38)
            try:
                table.update(rng.integers(3, size=4), grads, rule[kind % 5])
            except nt.InvalidArgumentError:
                refusals += 1
        stored = safetensors.numpy.load(table.to_bytes())
        assert np.isfinite(stored["values"]).all() and np.isfinite(stored["states"]).all()
    assert 200 < refusals < 1200


def test_sums_for_a_later_update_carry_what_is_not_finite(make):
    """A gradient scaler has to find them there."""
    table = make("int64", 1)
    keys, bags = pooling.read(table._table_schema, [[7], [8], [7]], "sum", [1, np.nan, 1])
    _, grouping = table._read_grouped(keys, bags, True)
    (gradient,) = nt._core.sum_gradients([grouping], np.array([[np.inf], [1], [1]], np.float32))
    sums, keys = gradient.sums(), gradient.keys.flat()
    np.testing.assert_equal(sums[np.argsort(keys)], [[np.inf], [np.nan]])
