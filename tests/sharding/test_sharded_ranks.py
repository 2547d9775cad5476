"""Several ranks over one sharded table, on a real Ray: `tests/loopback-only pytest -m ray`."""

import os
import pickle
import signal

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

SETTINGS = {"seed": 3, "min_count": 2, "ttl": 5}
LOOP = {"clips": True, "scales": True, "passes": 2, "no_sync": True}
KEYS = np.arange(20)


def train_and_die(rank, size, address, pickled):
    import ray

    import ndtable.torch as ntt
    from support.ranks import Clicks, outcome, train

    ray.init(address=address, log_to_driver=False)
    items, counter, *others = pickle.loads(pickled)
    trained = outcome(train(Clicks(seed=rank, item=items), rank, size, range(10), **LOOP))

    local = ntt.Embedding("int64", 1, init_scale=0)
    sharded = ntt.Embedding.from_table(counter)
    optimizer = ntt.SGD([local, sharded], 1)

    def step(scale):
        optimizer.zero_grad()
        (local(KEYS) + sharded(KEYS) * scale).sum().backward()
        optimizer.step()

    for done in range(1, 4):
        step(3 * rank)
        assert counter[KEYS].tolist() == [[-3 * done]] * len(KEYS)  # with no barrier
    with pytest.raises(nt.InvalidArgumentError, match=r"(?i)nan") as refusal:
        step(np.nan if rank == 2 else 1)
    assert "ShardedEmbeddingTable" in refusal.value.__notes__[0]
    assert counter.step == local.table.step == 3

    with pytest.raises(nt.FailedPreconditionError, match="the same sharded tables"):
        ntt.Embedding.from_table(others[rank > 0])(KEYS)

    if rank == 0:  # it dies when only the first shard has its part
        submit = counter._actors._submit

        def submit_one(method, calls):
            if method != "run_once":
                return submit(method, calls)
            submit(method, [next(iter(calls))])()
            os.kill(os.getpid(), signal.SIGKILL)

        counter._actors._submit = submit_one
    with pytest.raises(nt.UnavailableError, match="A rank has died"):
        step(1)
    assert local.table.step == 3
    ray.shutdown()
    return trained


def test_a_step_of_all_ranks_is_one_whole_update(cluster, keep):
    from support.ranks import (
        Clicks,
        assert_as_one_process,
        assert_same_rows,
        on_ranks,
        outcome,
        train,
    )

    items = keep(ShardedEmbeddingTable("int64", 4, num_shards=2, **SETTINGS))
    counter = keep(ShardedEmbeddingTable("int64", 1, num_shards=2, init_scale=0))
    others = [keep(ShardedEmbeddingTable("int64", 1, num_shards=1)) for _ in range(2)]
    pickled = pickle.dumps((items, counter, *others))
    _, *survivors = on_ranks(3, train_and_die, cluster.address, pickled)

    local = nt.EmbeddingTable("int64", 4, **SETTINGS)
    (*tables, _), dense = outcome(train(Clicks(item=local), 0, 1, range(10), **LOOP))
    assert_as_one_process(survivors, (tables, dense))
    assert_same_rows(items, local)
    assert counter[KEYS].tolist() == [[-10]] * len(KEYS) and counter.step == 4
