"""Random histories, in which a collection equals its tables driven one by one, bit for bit."""

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from ndtable.optim import SGD, Adagrad, Adam

OPTIMIZERS = [SGD(0.1), Adagrad(0.1), Adagrad(0.1, 0, 0.1, rowwise=True), Adam(0.1)]
KEYS = {
    "int64": lambda number: number * 2**33,
    "str": lambda number: f"word {number}" * (1 + number % 4),
    "record": lambda number: (number % 7, str(number // 7)),
}


class Feature:
    def __init__(self, rng, table, kind):
        self.table, self.kind = table, kind
        self.pool = [None, None, "sum", "mean"][rng.integers(4)]
        self.is_weighted = self.pool == "sum" and rng.random() < 0.5

    def draw(self, rng, rows, universe):
        """A bag of keys for each row, and their weights."""
        lengths = np.ones(rows, int) if self.pool is None else rng.integers(4, size=rows)
        numbers = (universe ** rng.random(lengths.sum())).astype(int).tolist()
        keys = iter([None if number == 3 else KEYS[self.kind](number) for number in numbers])
        bags = [[next(keys) for _ in range(length)] for length in lengths]
        weights = rng.standard_normal(len(numbers), np.float32) if self.is_weighted else None
        return bags, weights

    def column(self, bags):
        return bags if self.pool else [bag[0] for bag in bags]

    def terms(self, bags, weights, grads):
        """The keys, and what each adds to its gradient."""
        counts = [max(sum(key is not None for key in bag), 1) for bag in bags]
        if self.pool == "mean":
            grads = grads * (np.float32(1) / np.array(counts, np.float32))[:, None]
        grads = np.repeat(grads, list(map(len, bags)), axis=0)
        keys = [key for bag in bags for key in bag]
        return keys, grads if weights is None else grads * weights[:, None]


def make_tables(rng, count, has_shards):
    """The kind of each table's keys, the table for the collection, and its twin."""
    for _ in range(count):
        kind, dim = list(KEYS)[rng.integers(3)], int(rng.choice([1, 3, 8, 16, 40]))
        dtype = {"id": "int8", "name": "str"} if kind == "record" else kind
        options = {"min_count": int(rng.integers(1, 3)), "ttl": [None, 2][rng.integers(2)]}
        if has_shards and rng.random() < 0.5:
            table = ShardedEmbeddingTable(dtype, dim, num_shards=2, **options)
        else:
            options["max_rows"] = None if has_shards else [None, 150][rng.integers(2)]
            table = nt.EmbeddingTable(dtype, dim, **options)
        yield kind, table, nt.EmbeddingTable(dtype, dim, **options)


def play(seed, row_counts, universe, path=None):
    """With no `path` to save the collection at, some of its tables are sharded."""
    rng = np.random.default_rng(seed)
    kinds, tables, twins = zip(*make_tables(rng, rng.integers(1, 5), path is None), strict=True)
    choices = rng.permutation([*range(len(tables)), *rng.integers(len(tables), size=2)])
    features = {f"f{at}": Feature(rng, table, kinds[table]) for at, table in enumerate(choices)}
    collection = nt.EmbeddingCollection(
        {name: tables[one.table] for name, one in features.items()},
        pool={name: one.pool for name, one in features.items()},
    )
    optimizers = [OPTIMIZERS[rng.integers(4)] for _ in tables]
    by_feature = {name: optimizers[one.table] for name, one in features.items()}

    for rows in row_counts:
        drawn = {name: one.draw(rng, rows, universe) for name, one in features.items()}
        batch = {name: one.column(drawn[name][0]) for name, one in features.items()}
        weights, training = {name: own for name, (_, own) in drawn.items()}, rng.random() < 0.7
        vectors = collection.lookup(batch, weights=weights, training=training)
        for name, one in features.items():
            options = {"pool": one.pool, "weights": weights[name], "training": training}
            expected = twins[one.table].lookup(batch[name], **options)
            assert vectors[:, collection.slices[name]].tobytes() == expected.tobytes()

        grads, updated = rng.standard_normal(vectors.shape, np.float32), [t.copy() for t in twins]
        try:
            for number, twin in enumerate(updated):
                terms = [
                    one.terms(*drawn[name], grads[:, collection.slices[name]])
                    for name, one in features.items()
                    if one.table == number
                ]
                keys = [key for own, _ in terms for key in own]
                twin.update(keys, np.vstack([own for _, own in terms]), optimizers[number])
        except nt.ResourceExhaustedError:
            with pytest.raises(nt.ResourceExhaustedError):
                collection.update(batch, grads, by_feature, weights=weights)
        else:
            collection.update(batch, grads, by_feature, weights=weights)
            twins = updated
        if path is not None and rng.random() < 0.3:
            collection.save(path)
            collection = nt.load(path)
        for name, one in features.items():
            assert_same(collection.tables[name], twins[one.table])


def assert_same(table, twin):
    if isinstance(table, nt.EmbeddingTable):
        assert table.to_bytes() == twin.to_bytes()
    else:
        keys, vectors = twin.export()
        assert (len(table), table.step) == (len(twin), twin.step)
        assert table[keys].tobytes() == vectors.tobytes()


@pytest.mark.parametrize("seed", range(40))
def test_small_batches(seed, tmp_path):
    play(seed, [5, 40, 1, 90, 60, 3, 80, 20], 2000, tmp_path / "collection")


@pytest.mark.parametrize(("seed", "threads"), [(0, 1), (1, 2), (2, 3), (3, 33), (4, 2), (5, 5)])
def test_batches_that_threads_share(seed, threads, set_threads, tmp_path):
    set_threads(threads)
    play(seed, [2500, 9000, 2500], 140 if seed % 2 else 50_000, tmp_path / "collection")


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("seed", range(10))
def test_with_sharded_tables(seed):
    play(seed, [5, 40, 1, 60, 20], 2000)
