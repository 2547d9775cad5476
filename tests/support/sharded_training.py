"""Random training that a sharded table must follow bit for bit."""

import numpy as np
import pyarrow as pa

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable

DIM = 5
OPTIMIZERS = [
    nt.optim.SGD(0.1),
    nt.optim.Adagrad(0.1, initial_accumulator_value=0.5),
    nt.optim.Adagrad(0.1, rowwise=True, weight_decay=0.1),
    nt.optim.AdamW(0.1),
]


def _words(numbers, nulls):
    return pa.array([f"w{n}" + "x" * (n % 7 * 6) for n in numbers], pa.string(), mask=nulls)


def _integers(numbers, nulls):
    return pa.array(numbers, pa.int64(), mask=nulls)


def _voxels(numbers, nulls):
    return np.ma.array(np.c_[numbers % 5, numbers // 5], mask=np.c_[nulls, nulls & False])


def _days(numbers, nulls):
    return np.where(nulls, np.datetime64("NaT", "D"), numbers.astype("M8[D]"))


# A key dtype, a key shape, and what makes a key of each number.
KINDS = {
    "integers": ("int64", (), _integers),
    "words": ("str", (), _words),
    "categories": ("bytes", (), lambda *given: _words(*given).dictionary_encode()),
    "voxels": ("int16", (2,), _voxels),
    "days": ("M8[s]", (), _days),
    "fixed records": (
        {"id": "int32", "day": "M8[D]"},
        (),
        lambda numbers, nulls: {"id": numbers % 3, "day": _days(numbers // 3, nulls)},
    ),
    "records": (
        {"word": "str", "id": "uint8"},
        (),
        lambda numbers, nulls: {"word": _words(numbers // 2, nulls), "id": numbers % 2},
    ),
}


class Twins:
    """A local table and a sharded one, which are given the same calls."""

    def __init__(self, kind, num_shards, seed=0):
        dtype, shape, self.make = KINDS[kind]
        settings = {"key_shape": shape, "seed": 7, "min_count": 2, "ttl": 9}
        self.local = nt.EmbeddingTable(dtype, DIM, **settings)
        self.sharded = ShardedEmbeddingTable(dtype, DIM, num_shards=num_shards, **settings)
        self.rng, self.optimizer = np.random.default_rng(seed), OPTIMIZERS[seed % 4]

    def keys(self, count, nulls=0.1):
        numbers = (300 ** self.rng.random(count)).astype(np.int64)
        return self.make(numbers, self.rng.random(count) < nulls)

    def both(self, method, *arguments, **options):
        tables = self.local, self.sharded
        local, sharded = (getattr(table, method)(*arguments, **options) for table in tables)
        if isinstance(local, np.ndarray):
            assert (local.dtype, local.shape) == (sharded.dtype, sharded.shape)
            assert local.tobytes() == sharded.tobytes()
        else:
            assert local == sharded
        return local

    def train(self, steps):
        rng = self.rng
        for _ in range(steps):
            count = rng.choice([0, 1, 40, 200], p=[0.05, 0.1, 0.35, 0.5])
            keys, options = self.keys(count), {}
            if pool := rng.choice([None, "sum", "mean"]):
                cuts = np.sort(rng.integers(count + 1, size=8))
                keys, options = nt.Ragged(keys, [0, *cuts, count]), {"pool": pool}
                if pool == "sum" and rng.random() < 0.5:
                    options["weights"] = rng.normal(size=count)
            vectors = self.both("lookup", keys, training=rng.random() < 0.7, **options)
            self.both("update", keys, rng.normal(size=vectors.shape), self.optimizer, **options)
            if (chance := rng.random()) < 0.1:
                self.both("insert", self.keys(6, nulls=0), rng.normal(size=(6, DIM)))
            elif chance < 0.2:
                self.both("remove", self.keys(10))
            elif chance < 0.25:
                self.optimizer = OPTIMIZERS[rng.integers(4)]
                if not isinstance(self.optimizer, nt.optim.SGD):
                    self.both("reset_optimizer_state")
        self.check()

    def check(self):
        every_key = self.make(np.arange(300), np.zeros(300, bool))
        assert self.both("contains", every_key).sum() == self.both("__len__") > 0
        self.both("lookup", every_key)
        keys, vectors = self.sharded.export()
        assert len(vectors) == len(self.local)
        assert self.local[keys].tobytes() == vectors.tobytes()
        assert self.local.step == self.sharded.step
        self.both("stats")

    def reshard(self, folder, num_shards):
        self.sharded.save(folder)
        self.sharded.close()
        self.sharded = ShardedEmbeddingTable.load(folder, num_shards=num_shards)
        assert self.sharded.num_shards == num_shards
        self.check()
