"""Float and bool keys in shards, where both zeros must find the same one."""

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable, ShardedTable
from support.table_checks import FLOATS, array

# Ray leaves its log files and child processes to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

NUMBERS = [-0.0, 0.0, np.nan, *range(-20, 20), 0.5, -np.inf]
FLAGS = (np.arange(len(NUMBERS)) % 3).astype("uint8").view(bool)


@pytest.fixture(params=[*FLOATS, "bool", "record"])
def keyed(request):
    if request.param == "record":
        return {"x": "float32", "on": "bool"}, {"x": NUMBERS, "on": FLAGS}
    return request.param, FLAGS if request.param == "bool" else array(NUMBERS, request.param)


@pytest.mark.usefixtures("in_process")
def test_counts_survive_resharding(keyed, tmp_path):
    dtype, keys = keyed
    local, sharded = nt.HashTable(dtype, "int64"), ShardedTable(dtype, "int64", num_shards=7)
    for table in (local, sharded):
        table.accumulate(keys, 1, skip_nulls=True)
    sharded.save(tmp_path)
    for table in (sharded, ShardedTable.load(tmp_path, num_shards=3)):
        assert local.equals(nt.HashTable.from_arrays(*table.export()))
        assert table[keys].tolist() == local[keys].tolist()
        assert table.remove(keys) == len(local)


@pytest.mark.usefixtures("in_process")
def test_training_and_publishing_equal_a_local_table(keyed, tmp_path):
    dtype, keys = keyed
    local, sharded = nt.EmbeddingTable(dtype, 3), ShardedEmbeddingTable(dtype, 3, num_shards=5)
    for table in (local, sharded):
        table.update(keys, np.ones((len(NUMBERS), 3)), nt.optim.Adagrad(0.1))
    sharded.publish(tmp_path / "full")
    assert local.equals(nt.load(tmp_path / "full"))
    for table in (sharded, nt.Replica(tmp_path / "full")):
        assert table[keys].tolist() == local[keys].tolist()


@pytest.mark.heavy
@pytest.mark.ray
@pytest.mark.parametrize("keyed", ["bfloat16", "float64", "record"], indirect=True)
def test_the_keys_reach_real_actors(keyed, keep):
    dtype, keys = keyed
    local, sharded = nt.HashTable(dtype, "int64"), keep(ShardedTable(dtype, "int64", num_shards=2))
    for table in (local, sharded):
        table.accumulate(keys, np.arange(len(NUMBERS)), skip_nulls=True)
    assert local.equals(nt.HashTable.from_arrays(*sharded.export()))
    assert sharded[keys].tolist() == local[keys].tolist()
