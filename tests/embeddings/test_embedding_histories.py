"""Random histories of an `EmbeddingTable` against a plain model, and optimizers against torch."""

import copy
import dataclasses
import math
import pickle
from collections import Counter, defaultdict

import numpy as np
import pytest

import ndtable as nt
from ndtable import _core
from support.embeddings import OPTIMIZERS, gradients, whole_state
from support.table_checks import numbered

UNIVERSE = 90


@dataclasses.dataclass
class Row:
    vector: np.ndarray
    step: int = 0
    write: int = 0
    state: dict = dataclasses.field(default_factory=dict)

    def descend(self, gradient, rule):
        state = self.state
        if isinstance(rule, nt.optim.AdamW):
            self.vector = self.vector * (1 - rule.lr * rule.weight_decay)
        else:
            gradient = gradient + rule.weight_decay * self.vector
        if isinstance(rule, nt.optim.SGD):
            direction = gradient
        elif isinstance(rule, nt.optim.Adagrad):
            square = np.mean(gradient**2) if rule.rowwise else gradient**2
            old = state.get("sum", 0.0)
            state["sum"] = np.where(old == 0, rule.initial_accumulator_value, old) + square
            direction = gradient / (np.sqrt(state["sum"]) + rule.eps)
        else:
            (first, second), steps = rule.betas, state.get("steps", 0) + 1
            mean = first * state.get("mean", 0) + (1 - first) * gradient
            square = second * state.get("square", 0) + (1 - second) * gradient**2
            state.update(steps=steps, mean=mean, square=square)
            direction = (
                mean / (1 - first**steps) / (np.sqrt(square / (1 - second**steps)) + rule.eps)
            )
        self.vector = self.vector - rule.lr * direction


class Model:
    """Where the manual leaves a choice of what to forget, it checks the table's and follows it."""

    def __init__(self, table, keys):
        self.keys, self.initial = keys, table.lookup(keys, training=True).astype(float)
        self.rows, self.waiting, self.step, self.writes, self.kind = {}, {}, 0, 0, None
        self.totals, self.counts, self.counted = Counter(), Counter(), 0

    def vector(self, key, training):
        return self.rows[key].vector if key in self.rows else self.initial[key] * training

    def switch(self, table, rule):
        """Drops the state if `rule` needs another kind."""
        kind = type(rule).__name__.removesuffix("W"), getattr(rule, "rowwise", None)
        if kind != self.kind and not isinstance(rule, nt.optim.SGD):
            self.kind = kind
            table.reset_optimizer_state()
            for row in self.rows.values():
                row.state = {}

    def update(self, table, sums, rule):
        self.step += 1
        self.totals.update(updated_keys=len(sums), unknown_keys=len(sums.keys() - self.rows.keys()))
        if table.evict == "least_frequent":
            self.counts.update(sums.keys())
            self.counted += len(sums)
        for key, gradient in sums.items():
            if key not in self.rows:
                self.waiting[key] = self.waiting.get(key, 0) + 1
                if self.waiting[key] < table.min_count:
                    continue
                self.rows[key] = Row(self.initial[key])
                del self.waiting[key]
                self.totals["admitted"] += 1
            self.rows[key].descend(gradient, rule)
        self.finish(table, sums.keys() & self.rows.keys())

    def insert(self, table, entries):
        for key, vector in entries.items():
            self.rows[key] = Row(vector.astype(float))
            self.waiting.pop(key, None)
        self.finish(table, entries.keys())

    def finish(self, table, written):
        self.writes += 1
        for key in written:
            self.rows[key].step, self.rows[key].write = self.step, self.writes
        kept = set(np.flatnonzero(table.contains(self.keys)).tolist())
        assert written <= kept <= self.rows.keys()
        ttl, bound = (math.inf if limit is None else limit for limit in (table.ttl, table.max_rows))
        ages = {key: self.step - row.step for key, row in self.rows.items()}
        assert table.ttl is None or all(ages[key] < ttl + ttl // 8 + 1 for key in kept)
        assert len(kept) <= bound
        if evicted := [key for key in self.rows.keys() - kept if ages[key] <= ttl]:
            assert len(self.rows) > bound and len(kept) >= bound * 15 / 16
            ranks = {key: (self.counts[key], row.write) for key, row in self.rows.items()}
            assert all(max(map(ranks.get, evicted)) <= ranks[key] for key in kept - written)
        if self.counted >= 20 * min(bound, 256):
            self.counts, self.counted = Counter({k: n // 2 for k, n in self.counts.items()}), 0
        self.check_totals(table, lost=len(self.rows) - len(kept), evicted=len(evicted))
        self.rows = {key: self.rows[key] for key in kept}

    def check_totals(self, table, lost, evicted):
        """A row past its `ttl` may have gone for either reason."""
        stats = table.stats()
        new = {name: stats[name] - self.totals[name] for name in ("evicted", "expired")}
        assert sum(new.values()) == lost and new["expired"] >= 0
        assert evicted <= new["evicted"] <= (0 if table.max_rows is None else lost)
        self.totals.update(new)


def some_limits(rng):
    """Which waiting keys are forgotten is left open, so these limits forget none."""
    if rng.random() < 0.5:
        return int(rng.integers(1, 4)), rng.choice([None, 45, 50]), None
    return 1, rng.choice([None, 33, 50]), rng.choice([None, 0, 2, 9])


def stored_again(table, rng, path):
    table.save(path)
    ways = [
        lambda: nt.load(path),
        lambda: nt.load(path, mmap=True).copy(),
        lambda: pickle.loads(pickle.dumps(nt.load(path, mmap=True))),
        lambda: copy.deepcopy(table),
    ]
    again = ways[rng.integers(len(ways))]()
    assert whole_state(again) == whole_state(table)
    return again


@pytest.mark.parametrize("evict", ["least_recent", "least_frequent"])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("dtype", "shape", "dim"),
    [("int64", (), 3), ("int16", (3,), 1), ("str", (), 20), ("bytes", (2,), 4)],
)
def test_any_history_agrees_with_the_model(dtype, shape, dim, seed, evict, tmp_path, set_threads):
    rng, table = (
        np.random.default_rng(seed),
        nt.EmbeddingTable(dtype, dim, key_shape=shape, seed=seed, evict=evict),
    )
    universe = numbered(np.arange(UNIVERSE * math.prod(shape)).reshape(-1, *shape), dtype)
    model, rule = Model(table, universe), OPTIMIZERS[seed % len(OPTIMIZERS)]
    table.min_count, table.max_rows, table.ttl = some_limits(rng)
    model.switch(table, rule)
    for _ in range(60 if evict == "least_recent" else 120):  # so that counts are halved
        set_threads(int(rng.integers(1, 4)))
        picked = rng.integers(0, rng.choice([10, UNIVERSE]), rng.integers(0, 30))
        keys, picked = universe.take(picked, axis=0), picked.tolist()
        match rng.choice(
            ["update", "pooled", "insert", "remove", "store", "switch", "limit"],
            p=[0.3, 0.35, 0.1, 0.1, 0.08, 0.04, 0.03],
        ):
            case "update":
                grads, sums = gradients(rng, len(keys), dim), defaultdict(float)
                for key, grad in zip(picked, grads.astype(float), strict=True):
                    sums[key] += grad
                table.update(keys, grads, rule)
                model.update(table, sums, rule)
            case "pooled":
                pool_and_update(table, model, rng, keys, picked, rule)
            case "insert":
                vectors = gradients(rng, len(keys), dim)
                table.insert(keys, vectors)
                model.insert(table, dict(zip(picked, vectors, strict=True)))
            case "remove":
                assert table.remove(keys) == len(model.rows.keys() & picked)
                for key in picked:
                    model.rows.pop(key, None), model.waiting.pop(key, None)
            case "store":
                table = stored_again(table, rng, tmp_path / "table")
            case "switch":
                model.switch(table, rule := OPTIMIZERS[rng.integers(len(OPTIMIZERS))])
            case "limit" if table.min_count == 1:
                table.max_rows, table.ttl = rng.choice([None, 31, 64]), rng.choice([None, 1, 17])
        assert (len(table), table.step) == (len(model.rows), model.step)
        held = Counter(rows=len(model.rows), waiting=len(model.waiting))
        assert Counter(table.stats()) == model.totals + held
        for training in (False, True):
            expected = [model.vector(key, training) for key in range(UNIVERSE)]
            np.testing.assert_allclose(
                table.lookup(universe, training=training), expected, atol=1e-4
            )


@pytest.mark.parametrize("rule", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("dim", [16, 32, 64, 128])
def test_the_sizes_that_have_their_own_loops_agree_with_the_model(dim, rule):
    rng, table = np.random.default_rng(dim), nt.EmbeddingTable("int64", dim)
    model = Model(table, universe := np.arange(UNIVERSE))
    for picked in rng.integers(UNIVERSE, size=(8, 40)):
        pool_and_update(table, model, rng, picked, picked.tolist(), rule)
    expected = [model.vector(key, False) for key in range(UNIVERSE)]
    np.testing.assert_allclose(table[universe], expected, atol=1e-4)


def pool_and_update(table, model, rng, keys, picked, rule):
    offsets = np.r_[0, np.sort(rng.integers(0, len(keys) + 1, 5)), len(keys)]
    bag_of = np.repeat(np.arange(6), np.diff(offsets))
    pool, weights, shares = "sum", None, np.ones(len(keys))
    if rng.random() < 0.4:
        pool, shares = "mean", 1 / np.diff(offsets)[bag_of]
    elif rng.random() < 0.5:
        weights = shares = gradients(rng, len(keys))
    grads, pooled, sums = gradients(rng, 6, table.dim), np.zeros((6, table.dim)), defaultdict(float)
    for key, bag, share in zip(picked, bag_of, shares, strict=True):
        pooled[bag] += share * model.vector(key, True)
        sums[key] += share * grads[bag].astype(float)
    bags, options = nt.Ragged(keys, offsets), {"pool": pool, "weights": weights}
    np.testing.assert_allclose(table.lookup(bags, training=True, **options), pooled, atol=1e-3)
    table.update(bags, grads, rule, **options)
    model.update(table, sums, rule)


def large_history(rule, dim, evict):
    rng, results = np.random.default_rng(1), []
    table = nt.EmbeddingTable("int64", dim, min_count=2, max_rows=20_000, evict=evict, ttl=3)
    for step in range(6):
        keys = rng.zipf(1.1, 60_000) % 30_000 + 4000 * step
        bags = nt.Ragged(keys, np.r_[0, np.sort(rng.integers(0, len(keys), 2999)), len(keys)])
        results.append(table.lookup(bags, pool="mean", training=True).tobytes())
        table.update(bags, gradients(rng, 3000, dim), rule, pool="mean")
        table.update(keys, gradients(rng, len(keys), dim), rule)
    assert 15 / 16 * 20_000 <= len(table) <= 20_000
    return results, whole_state(table)


@pytest.mark.parametrize("rule", OPTIMIZERS[:2] + OPTIMIZERS[3:5] + OPTIMIZERS[8:], ids=repr)
@pytest.mark.parametrize(("dim", "evict"), [(32, "least_recent"), (37, "least_frequent")])
def test_the_bits_depend_neither_on_threads_nor_on_vector_width(dim, evict, rule, set_threads):
    histories = []
    try:
        for threads, rank in [(1, 0), (2, 1), (5, 2)]:
            set_threads(threads)
            assert _core.limit_vector_width(rank) <= rank
            histories.append(large_history(rule, dim, evict))
    finally:
        _core.limit_vector_width(2)
    assert histories[0] == histories[1] == histories[2]


def test_a_large_update_sums_what_numpy_does(set_threads):
    set_threads(3)
    rng, table = np.random.default_rng(2), nt.EmbeddingTable("int64", 5, init_scale=0)
    keys, expected = rng.zipf(1.2, 200_000) % 70_000, np.zeros((70_000, 5), np.float32)
    grads = gradients(rng, len(keys), 5)
    table.update(keys, grads, nt.optim.SGD(1))
    np.add.at(expected, keys, grads)
    assert np.array_equal(table[np.arange(70_000)], -expected)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "rule", [rule for rule in OPTIMIZERS if not getattr(rule, "rowwise", False)], ids=repr
)
def test_each_row_trains_as_a_parameter_of_its_own_in_torch(rule):
    import torch

    rng, table = np.random.default_rng(3), nt.EmbeddingTable("int64", 19)
    rows = [torch.nn.Parameter(torch.tensor(row)) for row in table.lookup(range(30), training=True)]
    settings = {name: value for name, value in vars(rule).items() if name != "rowwise"}
    theirs = getattr(torch.optim, type(rule).__name__)(rows, **settings)
    for _ in range(50):
        keys, grads = rng.zipf(1.5, 20) % 30, gradients(rng, 20, 19)
        theirs.zero_grad()
        (torch.stack([rows[key] for key in keys]) * torch.tensor(grads)).sum().backward()
        theirs.step()
        table.update(keys, grads, rule)
    np.testing.assert_allclose(
        table.lookup(range(30), training=True), torch.stack(rows).detach(), rtol=1e-5, atol=1e-5
    )
