"""Sharded tables in the workers of `multiprocessing`."""

import gc
import multiprocessing
import pickle

import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, ShardedTable

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    # Ray leaves its log files and child processes to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

SECONDS_BEFORE_A_HANG = 60


@pytest.fixture(scope="module")
def counts(ray):
    table = ShardedTable("int64", "int64", num_shards=1)
    table.insert([7], [70])
    yield table
    table.close()


def test_every_call_in_a_forked_child_is_an_error(counts, keep, tmp_path):
    vectors = [keep(ShardedEmbeddingTable("str", 1, num_shards=1))]
    counts.save(tmp_path / "saved")
    stored = pickle.dumps(counts)

    def child():
        for call in [
            lambda: counts[[7]],
            lambda: counts.accumulate([7], 1),
            lambda: len(counts),
            lambda: counts.save(tmp_path / "unsaved"),
            counts.export,
            counts.close,
            lambda: pickle.dumps(counts),
            lambda: pickle.loads(stored),
            lambda: vectors[0].lookup(["oak"]),
            lambda: vectors[0].update(["oak"], [[1]], nt.optim.SGD(1)),
            lambda: ShardedTable("int64", "int64", num_shards=1),
            lambda: ShardedTable.load(tmp_path / "saved"),
        ]:
            with pytest.raises(nt.FailedPreconditionError, match=r"forked.*spawn"):
                call()
        vars(vectors[0]).clear()  # dropping a handle must neither hang nor end the shards
        gc.collect()

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join(SECONDS_BEFORE_A_HANG)
    exit_code = worker.exitcode
    worker.kill()
    assert exit_code == 0
    assert not (tmp_path / "unsaved").exists()
    assert (counts[7], len(vectors[0])) == (70, 0)


@pytest.mark.parametrize(("method", "cause"), [("fork", "forked"), ("spawn", "running Ray")])
def test_a_pool_reports_that_its_worker_cannot_reach_the_shards(counts, method, cause):
    with (
        multiprocessing.get_context(method).Pool(1) as pool,
        pytest.raises(nt.FailedPreconditionError, match=cause),
    ):
        pool.apply_async(len, (counts,)).get(SECONDS_BEFORE_A_HANG)


def join_and_look_up(address, table):
    import ray

    ray.init(address=address, log_to_driver=False)
    try:
        return table[7]
    finally:
        ray.shutdown()


def test_a_spawned_worker_can_join_the_cluster(cluster, counts):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        task = pool.apply_async(join_and_look_up, (cluster.address, counts))
        assert task.get(SECONDS_BEFORE_A_HANG) == 70
