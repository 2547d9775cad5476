"""Running a function on several ranks, and a model whose batches they divide."""

import contextlib
import multiprocessing
import pickle
import tempfile
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ndtable.torch as ntt
from support.loopback import require_loopback

ROWS = 24


def on_ranks(size, function, *arguments, timeout=60, backend="gloo"):
    """What `function(rank, size, *arguments)` gives on each rank, or None for one that dies.

    With no `backend`, it gets a last argument that makes the group when called.
    """
    require_loopback()
    context = multiprocessing.get_context("forkserver")  # so torch is imported once for all tests
    context.set_forkserver_preload(["ndtable.torch", "pytest", "pyarrow"])
    with tempfile.TemporaryDirectory() as folder:
        shared = size, Path(folder), timeout, backend, function, arguments
        ranks = [context.Process(target=_run, args=(rank, *shared)) for rank in range(size)]
        for process in ranks:
            process.start()
        try:
            for process in ranks:
                process.join(240)
            assert not any(process.is_alive() for process in ranks), "A rank hangs"
        finally:
            for process in ranks:
                process.kill()
        assert not (failures := [path.read_text() for path in Path(folder).glob("*.error")]), (
            "\n".join(failures)
        )
        results = [Path(folder, f"{rank}.result") for rank in range(size)]
        assert all(
            path.exists() or one.exitcode == -9 for path, one in zip(results, ranks, strict=True)
        )
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in results]


def _run(rank, size, folder, timeout, backend, function, arguments):
    def join(backend="gloo"):
        torch.distributed.init_process_group(
            backend, (folder / "store").as_uri(), timedelta(seconds=timeout), size, rank
        )

    torch.set_num_threads(1)
    warnings.filterwarnings("error", module="ndtable")
    try:
        if backend is None:
            arguments = *arguments, join
        else:
            join(backend)
        (folder / f"{rank}.result").write_bytes(pickle.dumps(function(rank, size, *arguments)))
        torch.distributed.destroy_process_group()
    except BaseException:
        (folder / f"{rank}.error").write_text(f"Rank {rank}: {traceback.format_exc()}")


class Clicks(nn.Module):
    """It has a collection, a module that shares one of its tables, and a table that forgets."""

    def __init__(self, seed=0, item=None):
        super().__init__()
        torch.manual_seed(seed)
        kinds = {
            "user": "int64",
            "city": "str",
            "tags": "str",
            "pair": {"user": "int64", "city": "str"},
        }
        self.features = ntt.EmbeddingCollection(kinds, 4, pool={"tags": "mean"})
        self.friend = ntt.Embedding.from_table(self.features.collection.tables["user"])
        self.item = ntt.Embedding("int64", 4, min_count=2, max_rows=24, ttl=5)
        if item is not None:
            self.item = ntt.Embedding.from_table(item)
        self.head = nn.Sequential(nn.Linear(24, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, numbers):
        """A rank with no rows looks up empty batches, or with None uses no table at all."""
        if numbers is None:
            return self.head(self.head[0].weight.new_zeros(0, 24))[:, 0]
        user, city, tags, item = numbers.T
        batch = {
            "user": user % 40,
            "city": np.strings.add("city ", (city % 30).astype(str)),
            "tags": [[f"tag {n % 11 + k}" for k in range(n % 3)] for n in tags],
        }
        vectors = [self.features(batch), self.friend(item % 50), self.item(item)]
        return self.head(torch.cat(vectors, 1))[:, 0]


def rows_of(step, rank, size):
    """A rank's part of a batch. The parts differ in size, and every rank's is sometimes empty."""
    rng = np.random.default_rng(step)
    numbers = (200 ** rng.random((ROWS, 4))).astype(np.int64)
    cuts = [0, *np.sort(rng.integers(1, ROWS, size - 1)), ROWS]
    if size > 1 and step % 3 == 0:
        empty = (step // 3 + 1) % size
        cuts[max(empty, 1)] = cuts[empty + 1] if empty else 0
    own = numbers[cuts[rank] : cuts[rank + 1]]
    return None if not len(own) and step % 2 == 0 else own


def loss_of(model, numbers, size):
    """The mean of these over the ranks is the mean loss of the joined batch."""
    labels = torch.zeros(0) if numbers is None else torch.from_numpy(numbers[:, 0] % 2)
    scores = model(numbers)
    return (scores - labels.to(scores.device)).square().sum() * size / ROWS


def train(
    model, rank, size, steps, *, rule=("Adagrad", {"eps": 1e-3}), wrap=True, clips=False,
    scales=False, passes=1, no_sync=False, options=None, after_pass=lambda: None,
):  # fmt: skip
    """The loop of one process, which is that of several but for the wrapper."""
    if passes > 1 and model.item.table.max_rows:  # which the keys of such a step would exceed
        model.item.table.max_rows = None
    is_wrapped = wrap and size > 1
    parallel = DistributedDataParallel(model, **options or {}) if is_wrapped else model
    dense = ntt.dense_parameters(model)
    sparse = getattr(ntt, rule[0])(model, 0.1, **rule[1])
    optimizer = ntt.CombinedOptimizer(sparse, torch.optim.SGD(dense, 0.1))
    scaler = torch.amp.GradScaler(dense[0].device.type, init_scale=1024, enabled=scales)
    for one in dense if size > 1 and not wrap else ():
        torch.distributed.broadcast(one.data, 0)
    for step in steps:
        model.zero_grad()
        for part in range(passes):
            is_held = is_wrapped and no_sync and part < passes - 1
            with parallel.no_sync() if is_held else contextlib.nullcontext():
                loss = loss_of(parallel, rows_of(step * passes + part, rank, size), size)
                if scales and step == 4 and rank == size - 1:  # only a table's gradient overflows
                    loss = loss + 1e38 * model.item([7]).sum()
                scaler.scale(loss).backward()
            after_pass()
        for one in dense if size > 1 and not wrap else ():
            torch.distributed.all_reduce(one.grad)
            one.grad /= size
        if clips:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        scaler.step(optimizer)
        scaler.update()
    return model


def tables_of(model):
    return [module.table for module in model.modules() if hasattr(module, "table")]


def outcome(model):
    """Copies of the tables, and the dense weights."""
    dense = [one.numpy(force=True).copy() for one in ntt.dense_parameters(model)]
    return [table.copy() for table in tables_of(model) if hasattr(table, "copy")], dense


def assert_as_one_process(of_ranks, alone):
    """The ranks' outcomes are equal bit for bit, and within rounding of `alone`."""
    for tables, dense in of_ranks[1:]:
        assert [one.to_bytes() for one in tables] == [one.to_bytes() for one in of_ranks[0][0]]
        assert [one.tobytes() for one in dense] == [one.tobytes() for one in of_ranks[0][1]]
    for ours, theirs in zip(of_ranks[0][0], alone[0], strict=True):
        assert_same_rows(ours, theirs)
        assert ours.stats() == theirs.stats()
    for ours, theirs in zip(of_ranks[0][1], alone[1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def assert_same_rows(ours, theirs):
    keys, vectors = theirs.export()
    assert (ours.step, len(ours)) == (theirs.step, len(theirs))
    assert len(vectors) and ours.contains(keys).all()
    np.testing.assert_allclose(ours.lookup(keys), vectors, atol=2e-5)
