"""Only the process that owns an `Index` numbers its new keys."""

import copy
import functools
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

import ndtable as nt

each_start = pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())

# The arguments of an index, a key that it has, and one that it lacks.
KINDS = [
    ("str", (), "oak", "elm"),
    ("int8", (), 7, 9),
    ("int64", (2,), [1, 2], [2, 1]),
    ("datetime64[D]", (), date(2026, 1, 1), date(2026, 1, 2)),
    ({"a": "str", "b": "int64"}, (), ("oak", 1), ("oak", 2)),
]


class Vocabulary(nt.Index):
    pass


def outcome(index, keys):
    try:
        return index.add(keys).tolist()
    except nt.FailedPreconditionError as error:
        assert "copy()" in str(error)
        return "refused"


def use_as_a_worker(indexes, stored):
    for index, (_, _, known, new) in zip(indexes, KINDS, strict=True):
        with pytest.raises(nt.FailedPreconditionError, match=r"position 2 is new.*copy\(\)"):
            index.add([known, None, new], null_id=-1)
        assert len(index) == 1
        assert index.note == "kept"
        for keys, null_id in [([[known, None]], -7), (known, None), ([], None)]:
            got = index.add(keys, return_new=True, null_id=null_id)
            assert repr(got) == repr(index.copy().add(keys, return_new=True, null_id=null_id))
        with pytest.raises(nt.InvalidArgumentError, match="null"):
            index.add([known, None])
        for own in (
            index.copy(),
            copy.copy(index),
            copy.deepcopy(index),
            nt.from_bytes(index.to_bytes()),
            pickle.loads(pickle.dumps(index)),
        ):
            assert outcome(own, [new]) == [1]
    coded = pa.array(["oak", None, "oak"]).dictionary_encode()
    assert indexes[0].add(coded, null_id=5).tolist() == [0, 5, 0]
    assert outcome(pickle.loads(stored), ["elm"]) == [1]
    assert outcome(nt.Index("str"), ["elm"]) == [0]


def start_a_process(method):
    indexes = [Vocabulary(dtype, key_shape=shape) for dtype, shape, _, _ in KINDS]
    for index, (_, _, known, _) in zip(indexes, KINDS, strict=True):
        index.add([known])
        index.note = "kept"
    context = multiprocessing.get_context(method)
    worker = context.Process(target=use_as_a_worker, args=(indexes, pickle.dumps(indexes[0])))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    return outcome(indexes[0], ["elm"])


@each_start
def test_a_worker_gives_ids_only_for_known_keys(method, isolated):
    assert isolated(start_a_process, method) == [1]


GLOBAL_VOCABULARY = """
import multiprocessing, sys
import ndtable as nt
from test_workers import outcome

vocab = nt.Index("str")
vocab.add(["oak"])

def work():
    print(outcome(vocab, ["oak"]), outcome(vocab, ["elm"]), outcome(vocab.copy(), ["elm"]))

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    multiprocessing.current_process().name = "renamed"
    print(outcome(vocab, ["elm"]), outcome(nt.Index("str"), ["elm"]))
"""


@each_start
def test_a_global_that_a_worker_makes_again_as_it_starts(method, run_python, tmp_path):
    (script := tmp_path / "train.py").write_text(GLOBAL_VOCABULARY)
    code = f"import subprocess, sys; subprocess.run([sys.executable, {str(script)!r}, {method!r}])"
    assert run_python(code).splitlines() == ["[0] refused [1]", "[1] [0]"]


def unchanged(index):
    return index


def pass_through_a_pool(method):
    vocab = nt.Index.from_keys(["oak"])
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        sent = [pool.submit(outcome, vocab, [word]).result() for word in ("oak", "elm")]
        results = [pool.submit(make, vocab).result() for make in (unchanged, nt.Index.copy)]
    return sent, [outcome(index, ["elm"]) for index in results]


@each_start
def test_a_task_borrows_its_argument_and_hands_over_its_result(method, isolated):
    assert isolated(pass_through_a_pool, method) == ([[0], "refused"], [[1], [1]])


def test_a_pickle_says_nothing_of_its_process(run_python):
    code = "import ndtable, pickle; print(pickle.dumps(ndtable.Index.from_keys([7])).hex())"
    assert run_python(code) == pickle.dumps(nt.Index.from_keys(np.array([7]))).hex()


def add_in_a_data_loader(method):
    import torch

    loader = torch.utils.data.DataLoader(
        ["oak", "elm"],
        collate_fn=functools.partial(outcome, nt.Index.from_keys(["oak"])),
        num_workers=1,
        multiprocessing_context=method,
    )
    return list(loader)


@pytest.mark.heavy
@each_start
def test_a_data_loader(method, isolated):
    assert isolated(add_in_a_data_loader, method) == [[0], "refused"]


def add_in_joblib():
    from joblib import Parallel, delayed

    vocab, parallel = nt.Index.from_keys(["oak"]), Parallel(2)
    (result,) = parallel([delayed(nt.Index.copy)(vocab)])
    return parallel(delayed(outcome)(vocab, [word]) for word in ("oak", "elm")), outcome(
        result, [""]
    )


@pytest.mark.heavy
def test_joblib(isolated):
    assert isolated(add_in_joblib) == ([[0], "refused"], [1])
