"""A handle that outlives its Ray."""

import pickle

import pytest

import ndtable as nt
from ndtable.distributed import ShardedTable
from support.loopback import require_loopback

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    # Ray leaves its log files and child processes to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture
def restart_ray():
    """Starts a Ray of its own, in the place of any that it started before."""
    require_loopback()
    import ray

    def restart():
        ray.shutdown()
        ray.init(address="local", num_cpus=1, include_dashboard=False, log_to_driver=False)

    yield restart
    ray.shutdown()


def test_after_a_restart_the_shards_are_lost_and_the_checkpoint_recovers(restart_ray, tmp_path):
    restart_ray()
    keys = list(range(50))
    table = ShardedTable("int64", "int64", num_shards=2)
    table.insert(keys, keys)
    table.save(tmp_path)
    copy = pickle.loads(pickle.dumps(table))

    restart_ray()
    recovered = ShardedTable.load(tmp_path)
    for stale in (table, copy):
        for method, *args in [
            ("lookup", keys),
            ("insert", keys, keys[::-1]),
            ("accumulate", keys, 1),
            ("contains", keys),
            ("remove", keys),
            ("export",),
            ("__len__",),
            ("save", tmp_path),
        ]:
            with pytest.raises(nt.UnavailableError, match="shutdown"):
                getattr(stale, method)(*args)
        with pytest.raises(nt.UnavailableError, match="shutdown"):
            pickle.dumps(stale)
        stale.close()
        with pytest.raises(nt.FailedPreconditionError, match="closed"):
            len(pickle.loads(pickle.dumps(stale)))
    assert recovered[keys].tolist() == keys
