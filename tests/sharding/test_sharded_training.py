"""`ShardedEmbeddingTable` on a real Ray of two nodes: `tests/loopback-only pytest -m ray`."""

import os
import re
import subprocess
import sys
import time

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.paths import ROOT
from support.sharded_training import Twins
from support.shards import has_ended, in_shard, kill, nodes_of

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

KEYS = np.arange(100)


@pytest.mark.parametrize(
    ("kind", "count", "later"), [("integers", 1, 2), ("words", 2, 5), ("records", 5, 1)]
)
def test_training_gives_the_local_vectors_across_a_checkpoint(ray, tmp_path, kind, count, later):
    twins = Twins(kind, count, seed=count)
    try:
        twins.train(40)
        twins.reshard(tmp_path, later)
        twins.train(40)
    finally:
        twins.sharded.close()


def test_the_updates_of_several_callers_each_count_once(ray, keep):
    table = keep(ShardedEmbeddingTable("int64", 2, num_shards=3, init_scale=0))

    @ray.remote
    def train(table, keys):
        for _ in range(50):
            table.update(keys, np.ones((len(keys), 2)), nt.optim.SGD(1))

    ray.get([train.remote(table, KEYS) for _ in range(3)])
    assert table.step == 150
    assert table[KEYS].tolist() == [[-150, -150]] * 100


def test_a_lost_shard_never_reads_as_unseen_keys(keep, tmp_path):
    table = keep(ShardedEmbeddingTable("int64", 1, num_shards=2))
    kill(table, 1)
    for call in (
        lambda: table[KEYS],
        lambda: table.lookup([KEYS], pool="mean", training=True),
        lambda: table.update([], [], nt.optim.SGD(1)),
        lambda: table.insert(KEYS, KEYS[:, None]),
        lambda: table.contains(KEYS),
        lambda: table.step,
        lambda: table.save(tmp_path),
    ):
        with pytest.raises(nt.UnavailableError, match=r"Shard 1 of 2.*ShardedEmbeddingTable\.load"):
            call()


def rank_class():
    """Made in a function so that it is pickled whole: the workers cannot import this file."""

    class Rank:
        def __init__(self, rank, store):
            import torch

            torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
            self.rng = np.random.default_rng(rank)

        def start(self, table, dense):
            import torch

            import ndtable.torch as ntt

            model = torch.nn.Sequential(ntt.EmbeddingBag.from_table(table), torch.nn.Linear(8, 1))
            if dense is not None:
                model[1].load_state_dict(dense)
            self.model = torch.nn.parallel.DistributedDataParallel(model.requires_grad_(True))
            dense_optimizer = torch.optim.SGD(ntt.dense_parameters(model), 0.1)
            self.optimizers = ntt.Adagrad(model, 0.2), dense_optimizer

        def train(self, steps):
            import torch

            losses = []
            for _ in range(steps):
                bags = torch.from_numpy(self.rng.integers(100, size=(64, 3)))
                loss = (self.model(bags)[:, 0] - (bags % 2).float().mean(1)).square().mean()
                self.model.zero_grad()
                loss.backward()
                for optimizer in self.optimizers:
                    optimizer.step()
                losses.append(loss.item())
            self.model = torch.nn.parallel.DistributedDataParallel(self.model.module)  # as if anew
            return losses, self.model.module[1].state_dict()

    return Rank


def test_two_ranks_train_one_table_and_resume_after_a_node_dies(cluster, ray, keep, tmp_path):
    pinned_to = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes, actor = [node["NodeID"] for node in ray.nodes()], ray.remote(rank_class())
    ranks = [
        actor.options(scheduling_strategy=pinned_to(node, soft=False)).remote(rank, tmp_path / "s")
        for rank, node in enumerate(nodes)
    ]

    def train(table, dense, steps):
        ray.get([rank.start.remote(table, dense) for rank in ranks])
        (losses, first), (_, second) = ray.get([rank.train.remote(steps) for rank in ranks])
        assert list(first) == ["weight", "bias"]
        assert all(first[name].equal(second[name]) for name in first)
        return losses, first

    doomed = cluster.add_node(num_cpus=1)
    try:
        table = keep(ShardedEmbeddingTable("int64", 8, num_shards=3))
        assert set(nodes_of(table)) == {*nodes, doomed.node_id}
        losses, dense = train(table, None, 60)
        assert table.step == 60 and losses[-1] < losses[0] / 20
        table.save(tmp_path / "table")
        saved = table[KEYS]
        pid = in_shard(table, nodes_of(table).index(doomed.node_id), lambda _: os.getpid())
    finally:
        cluster.remove_node(doomed, allow_graceful=False)
    assert has_ended(pid)
    for training in [rank.train.remote(1) for rank in ranks]:
        with pytest.raises(nt.UnavailableError, match=r"ShardedEmbeddingTable.load"):
            ray.get(training, timeout=60)

    while sum(node["Alive"] for node in ray.nodes()) > 2:  # or a shard could be sent there
        time.sleep(0.1)
    table = keep(ShardedEmbeddingTable.load(tmp_path / "table", num_shards=2))
    assert table[KEYS].tobytes() == saved.tobytes()
    later, _ = train(table, dense, 10)
    assert table.step == 70 and later[0] < losses[0] / 20


def test_the_example_resumes_with_three_shards(cluster):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "sharded_training.py", "--steps", "60"],
        env=os.environ | {"RAY_ADDRESS": cluster.address},
        text=True,
        timeout=600,
    )
    stages = re.findall(r"(\d) shards, (\d+) updates.*loss from (\S+) to (\S+)", output)
    (shards, updates, start, end) = np.array(stages, float).T
    assert (shards.tolist(), updates.tolist()) == ([2, 3], [60, 120])
    assert end[0] < start[0] - 0.02 and start[1] < start[0] - 0.02
