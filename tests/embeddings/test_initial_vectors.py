"""Normal initial vectors. The manual runs the definition of their bits."""

import math
import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable import _core
from ndtable.distributed import ShardedEmbeddingTable
from support.table_files import header_of


def normal(dtype="int64", dim=50, **options):
    return nt.EmbeddingTable(dtype, dim, init="normal", **options)


def test_they_are_normal_far_into_the_tails():
    vectors = normal(init_scale=2).lookup(np.arange(80_000), training=True).astype(float) / 2
    edges = np.r_[-np.inf, np.arange(-4.25, 4.3, 0.25), np.inf]
    expected = vectors.size * np.diff([math.erf(edge / 2**0.5) / 2 for edge in edges])
    assert (abs(np.histogram(vectors, edges)[0] - expected) < 4 * expected**0.5).all()
    assert abs(vectors.std() - 1) < 0.002 and abs(vectors).max() > 4.75
    for numbers in (vectors, vectors**2):
        assert abs(np.corrcoef(numbers.T) - np.eye(50)).max() < 0.02


@pytest.mark.parametrize("dim", [1, 16, 37])
def test_every_call_and_vector_width_gives_the_same_bits(dim):
    keys, found = np.arange(-300, 300), set()
    try:
        for rank in range(3):
            _core.limit_vector_width(rank)
            table = normal("int16" if rank else "int64", dim)
            found.add(table.lookup(keys, training=True).tobytes())
            found.add(table.lookup(keys[:, None], pool="sum", training=True).tobytes())
            table.update(keys, np.zeros((600, dim)), nt.optim.SGD(1))
            found.add(table[keys].tobytes())
    finally:
        _core.limit_vector_width(2)
    assert len(found) == 1


def test_copies_files_and_shards_keep_the_distribution(tmp_path, in_process):
    table, sharded = normal(), ShardedEmbeddingTable("int64", 50, num_shards=2, init="normal")
    table.save(tmp_path / "table")
    sharded.save(tmp_path / "shards")
    for other in (
        table.copy(),
        pickle.loads(pickle.dumps(table)),
        nt.load(tmp_path / "table", mmap=True),
        pickle.loads(pickle.dumps(sharded)),
        ShardedEmbeddingTable.load(tmp_path / "shards", num_shards=3),
    ):
        assert other.init == "normal"
        assert (
            other.lookup(range(9), training=True) == table.lookup(range(9), training=True)
        ).all()


def test_only_a_file_that_needs_it_has_version_3(tmp_path):
    normal().publish(tmp_path / "vectors")
    files = [normal().to_bytes(), nt.EmbeddingTable("int64", 1).to_bytes()]
    files.append((tmp_path / "vectors").read_bytes())
    assert [header_of(file)["__metadata__"]["version"] for file in files] == ["3", "2", "1"]


@pytest.mark.parametrize("init", ["Normal", "", None, 0, b"normal", np.array(["normal"] * 2)])
def test_another_distribution_is_refused(init):
    with pytest.raises(nt.InvalidArgumentError, match="init must be 'uniform' or 'normal'"):
        nt.EmbeddingTable("int64", 1, init=init)


def test_no_scale_overflows_or_gives_a_negative_zero():
    with pytest.raises(nt.InvalidArgumentError, match="init_scale must be at most"):
        normal(init_scale=6e37)
    assert np.isfinite(normal(init_scale=5e37).lookup(range(9999), training=True)).all()
    assert not any(normal(init_scale=0).lookup(range(99), training=True).tobytes())


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_module_takes_the_distribution_of_what_it_loads(kind):
    import torch

    import ndtable.torch as ntt

    ours, theirs = (
        getattr(ntt, kind)("int64", 4, seed=1, init=one) for one in ("uniform", "normal")
    )
    snapshot = next(theirs.parameters()).clone()
    assert not torch.equal(next(ours.parameters()), snapshot)
    ours.load_state_dict(theirs.state_dict())
    assert torch.equal(next(ours.parameters()), snapshot) and torch.equal(
        ours([[7]]), theirs([[7]])
    )
