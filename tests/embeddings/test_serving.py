"""`publish` and `Replica`."""

import copy
import errno
import itertools
import math
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file

import ndtable as nt
from support.concurrency import while_running
from support.embeddings import OPTIMIZERS, gradients, whole_state
from support.systems import replaces_a_mapped_file
from support.table_checks import numbered

SYNC, REPLACE = "ndtable._util.atomic._sync", "ndtable._util.atomic._replace"
UNIVERSE = 90
KEY_FORMS = [("int64", ()), ("int16", (3,)), ("uint8", (40,)), ("str", ()), ("bytes", (2,))]


@pytest.fixture
def paths(tmp_path):
    return (tmp_path / f"v{number}.safetensors" for number in itertools.count())


def published(table, paths, **options):
    table.publish(path := next(paths), **options)
    return path


def failing(monkeypatch, name, error=None):
    def fail(*arguments, **options):
        raise error or OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(name, fail)


def answers(source, keys, rng):
    """Everything that a server can ask, as bits."""
    bags = nt.Ragged(keys, [0, 0, 5, 6, len(keys)])
    weights, few = rng.standard_normal(len(keys)), keys[source.contains(keys)][:20].tolist()
    results = [
        source[keys],
        source.lookup([*few, None, keys[0].tolist() if keys.ndim > 1 else keys[0]]),
        source.contains(keys),
        source.lookup(bags, pool="mean"),
        source.lookup(bags, pool="sum", weights=weights),
    ]
    return len(source), [result.tobytes() for result in results]


def count_in(tensors, name, key_shape):
    if name in tensors:
        return len(tensors[name])
    return (len(tensors[f"{name}.offsets"]) - 1) // math.prod(key_shape)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("dtype", "shape"), KEY_FORMS)
def test_a_replica_follows_any_history(dtype, shape, seed, paths, monkeypatch, set_threads):
    rng = np.random.default_rng(seed)
    numbers = np.arange(UNIVERSE)[:, None].repeat(math.prod(shape), 1).reshape(-1, *shape)
    universe = np.array(numbered(numbers, dtype).tolist(), object if dtype[0] in "sb" else dtype)
    limits = {
        "min_count": 1 + seed % 2,
        "max_rows": [None, 40][seed // 2 % 2],
        "ttl": [None, 6][seed // 4],
    }
    table = nt.EmbeddingTable(dtype, 5, key_shape=shape, **limits)
    table.save(checkpoint := next(paths))
    replica, place, files = None, -1, []
    served, written = np.zeros(UNIVERSE, bool), np.zeros(UNIVERSE, bool)
    for _ in range(150):
        set_threads(int(rng.integers(1, 4)))
        keys = universe[picked := rng.integers(UNIVERSE, size=rng.integers(20))]
        match rng.choice(
            ["update", "insert", "remove", "publish", "full", "fail", "save", "restart", "clear"],
            p=[0.35, 0.1, 0.12, 0.26, 0.02, 0.08, 0.03, 0.03, 0.01],
        ):
            case "update":
                table.update(keys, gradients(rng, len(keys), 5), OPTIMIZERS[seed % 6])
                written[picked] = True
            case "insert":
                table.insert(keys, gradients(rng, len(keys), 5))
                written[picked] = True
            case "remove":
                table.remove(keys)
            case "fail":
                with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
                    for name in [["os.open"], [SYNC], ["os.link", REPLACE]][rng.integers(3)]:
                        failing(patch, name)
                    table.publish(next(paths), full=rng.random() < 0.3)
            case "save":
                table.save(checkpoint)
            case "restart":
                table, place = nt.load(checkpoint) if rng.random() < 0.7 else table.copy(), -1
            case "clear":
                table.clear()
                place = -1
            case kind:
                before, place = whole_state(table), 0 if kind == "full" else place + 1
                path = next(paths)
                assert table.publish(path, full=kind == "full") == place
                assert whole_state(table) == before
                replica = replica if replica is not None else nt.Replica(path)
                replica.apply(path, verify=True)
                present = table.contains(universe)
                if place:  # it holds no more than has changed
                    tensors = load_file(path)
                    assert count_in(tensors, "keys", shape) == sum(written & present)
                    assert count_in(tensors, "removed.keys", shape) == sum(served & ~present)
                    files.append(path)
                served, written = present, np.zeros(UNIVERSE, bool)
                for stale in files[-3:] + files[:1]:
                    with pytest.raises(nt.FailedPreconditionError):
                        replica.apply(stale)
                assert replica.version == place
                ours, theirs = (
                    answers(one, universe, np.random.default_rng(0)) for one in (replica, table)
                )
                assert ours == theirs
    assert len(files) > 10


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_batches_of_many_chunks_with_few_or_most_keys_in_deltas(dtype, paths):
    rng, count = np.random.default_rng(0), 20_000
    universe = pa.array(numbered(np.arange(count), dtype).tolist())
    table = nt.EmbeddingTable(dtype, 3, max_rows=15_000)
    table.insert(universe[:14_000], gradients(rng, 14_000, 3))
    replica = nt.Replica(published(table, paths))
    for _ in range(6):
        written = rng.integers(count, size=1500)
        table.insert(universe.take(written), gradients(rng, len(written), 3))
        table.remove(universe.take(rng.integers(count, size=300)))
        replica.apply(published(table, paths))
        runs = [rng.choice(among, 1100) for among in (written, count, written, count)]
        keys = universe.take(pa.array(np.concatenate(runs), mask=rng.random(4400) < 0.02))
        for batch, popular in itertools.product((keys, keys.dictionary_encode()), runs[:2]):
            bags = pa.ListArray.from_arrays([0, 7, len(batch)], batch)
            for call in (
                methodcaller("lookup", batch),
                methodcaller("contains", batch),
                methodcaller("lookup", bags, pool="sum"),
            ):
                replica.contains(universe.take(popular))  # which decides where it looks first
                assert np.array_equal(call(replica), call(table))
        assert len(replica) == len(table)


@pytest.fixture
def chain(paths):
    """A table, and its full file and three deltas."""
    table, files = nt.EmbeddingTable("str", 2), []
    for number in range(4):
        table.insert([f"key {number}", "every time"], [[number, 1], [2, number]])
        table.remove(f"key {number - 1}")
        files.append(published(table, paths))
    return table, files


def test_a_broken_chain_is_refused_with_both_places(chain, paths):
    table, files = chain
    replica = nt.Replica(files[0])
    replica.apply(files[1])
    twin = nt.EmbeddingTable("str", 2)
    twin.insert(*nt.load(files[0]).export())
    others = [published(twin, paths) for _ in range(3)]
    numbers = nt.EmbeddingTable("int64", 2)
    alien = [published(numbers, paths) for _ in range(3)][2]
    for path, message in [
        (files[1], "Delta 1 cannot follow version 1: it is repeated"),
        (files[3], "Delta 3 cannot follow version 1: it is early"),
        (others[2], "Delta 2 cannot follow version 1: it is of another chain"),
        (alien, "Delta 2 cannot follow version 1: it is of another chain"),
    ]:
        with pytest.raises(nt.FailedPreconditionError, match=message):
            replica.apply(path)
    with pytest.raises(nt.FailedPreconditionError, match="another chain"):
        nt.Replica(files[0]).apply(others[1])  # though their full files hold the same
    with pytest.raises(nt.FailedPreconditionError, match=r"begins with a full file.* delta 2"):
        nt.Replica(files[2])
    for path in files[2:]:
        replica.apply(path)
    assert replica[["every time", "key 2"]].tolist() == table[["every time", "key 2"]].tolist()


def forked_chain(folder):
    table = nt.EmbeddingTable("int64", 1)
    table.publish(f"{folder}/0")
    side = "parent" if (child := os.fork()) else "child"
    table[len(side)] = [1]
    table.publish(f"{folder}/{side} 1"), table.publish(f"{folder}/{side} 2")
    if not child:
        os._exit(0)
    return os.waitpid(child, 0)[1]


@pytest.mark.posix
def test_the_deltas_of_a_forked_trainer_and_its_parent_do_not_mix(isolated, tmp_path):
    assert isolated(forked_chain, str(tmp_path)) == 0
    replica = nt.Replica(tmp_path / "0")
    replica.apply(tmp_path / "child 1")
    with pytest.raises(nt.FailedPreconditionError, match="another chain"):
        replica.apply(tmp_path / "parent 2")


def test_every_damaged_delta_is_refused(chain, tmp_path):
    _, files = chain
    replica, whole, path = nt.Replica(files[0]), files[1].read_bytes(), tmp_path / "delta"
    flipped = (
        whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in (1, 4, 0x80)
    )
    for damaged in itertools.chain(
        flipped, (whole[:end] for end in range(len(whole))), [whole + b"\0"]
    ):
        path.write_bytes(damaged)
        with pytest.raises(nt.DataLossError) as caught:
            replica.apply(path)
        assert str(path) in str(caught.value)
    assert (replica.version, len(replica), "key 0" in replica) == (0, 2, True)
    replica.apply(files[1])


def test_a_damaged_full_file_changes_nothing(chain, tmp_path):
    _, files = chain
    whole, path = files[0].read_bytes(), tmp_path / "damaged"
    path.write_bytes(whole.replace(np.float32([2, 0]).tobytes(), np.float32([3, 0]).tobytes()))
    replica = nt.Replica(files[0])
    for call in (nt.Replica, replica.apply):
        with pytest.raises(nt.DataLossError, match="checksum"):
            call(path)
    assert replica["every time"].tolist() == [2, 0]


def test_a_full_file_is_a_hash_table_of_format_1(chain):
    _, files = chain
    assert b'"version":"1"' in files[0].read_bytes()
    assert {name for name in load_file(files[0]) if not name.startswith("index.")} == {
        "keys.offsets",
        "keys.bytes",
        "values",
        "default",
    }
    for mmap in (False, True):
        table = nt.load(files[0], mmap=mmap, verify=True)
        assert type(table) is nt.HashTable and table[["key 0", ""]].tolist() == [[0, 1], [0, 0]]
        with pytest.raises(nt.DataLossError, match=r"ndtable\.Replica"):
            nt.load(files[1], mmap=mmap)


def test_saved_tables_of_vectors_are_full_files_that_no_delta_follows(chain, paths):
    table, files = chain
    for saved in (table, nt.load(files[0])):
        saved.save(path := next(paths))
        replica = nt.Replica(path)
        assert replica["every time"].tolist() == saved["every time"].tolist()
        with pytest.raises(nt.FailedPreconditionError, match="another chain"):
            replica.apply(files[1])


@pytest.mark.parametrize(
    "other",
    [
        nt.EmbeddingTable("str", 3),
        nt.EmbeddingTable("bytes", 2),
        nt.EmbeddingTable("str", 2, key_shape=1),
        nt.HashTable("str", "float64", value_shape=2),
        nt.HashTable("str", "float32", default=[1, 1]),
        nt.Index("str"),
    ],
    ids=repr,
)
def test_a_full_file_of_another_type_changes_nothing(chain, paths, other):
    replica = nt.Replica(chain[1][0])
    other.save(path := next(paths))
    with pytest.raises(nt.DTypeError, match="replica"):
        replica.apply(path)
    replica.apply(chain[1][1])


def test_paths_that_are_no_files(chain, tmp_path):
    table, files = chain
    for call in (nt.Replica, nt.Replica(files[0]).apply, table.publish):
        with pytest.raises(FileNotFoundError):
            call(tmp_path / "absent" / "file")
        with pytest.raises(IsADirectoryError):
            call(tmp_path)
        with pytest.raises(nt.DTypeError):
            call(None)
    assert table.publish(tmp_path / "next") == 4


def test_a_replica_describes_itself_and_is_not_pickled(chain):
    replica = nt.Replica(chain[1][0])
    assert (replica.key_dtype, replica.key_shape, replica.dim) == (chain[0].key_dtype, (), 2)
    assert repr(replica) == "<Replica str -> float32[2], 2 entries, version 0>"
    for call in (pickle.dumps, copy.copy):
        with pytest.raises(TypeError, match="from the same files"):
            call(replica)
    with pytest.raises(TypeError, match="export"):
        list(replica)


def test_a_file_with_no_index_to_map_warns_before_it_is_taken(chain, paths):
    table, files = chain
    replica, path = nt.Replica(files[0]), published(table, paths, full=True)
    path.write_bytes(path.read_bytes().replace(b'"index_tag":"b', b'"index_tag":"x'))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        replica.apply(path)
    assert "key 3" not in replica
    for call in (nt.Replica, replica.apply):
        with pytest.warns(UserWarning, match="Publishing in full again") as caught:
            call(path)
        assert caught[0].filename == __file__
    assert "key 3" in replica


def test_a_replica_outlives_its_files(chain):
    _, files = chain
    replica = nt.Replica(files[0])
    replica.apply(files[1])
    for path in files:
        path.unlink()
    assert replica[["key 0", "key 1"]].tolist() == [[0, 0], [1, 1]]


def test_a_mapped_table_publishes_too(chain, paths):
    chain[0].save(path := next(paths))
    mapped = nt.load(path, mmap=True)
    replica = nt.Replica(published(mapped, paths))
    replica.apply(published(mapped, paths))
    assert (replica.version, replica["key 3"].tolist()) == (1, [3, 1])


def test_tracking_takes_nothing_before_a_publish_and_is_bounded_after(paths):
    tracked, plain = (nt.EmbeddingTable("int64", 1, max_rows=1000) for _ in range(2))
    extra = []
    for step in range(300):
        for table in (tracked, plain):
            table.update(np.arange(500) + 500 * step, np.ones((500, 1)), OPTIMIZERS[0])
        extra.append(tracked.nbytes - plain.nbytes)
        if step == 9:
            published(tracked, paths)
    assert extra[:10] == [0] * 10 and 0 < extra[20] == extra[-1] < 20 * 1000
    assert len(load_file(published(tracked, paths))["removed.keys"]) <= 1000


@pytest.mark.parametrize("is_taken", [False, pytest.param(True, marks=replaces_a_mapped_file)])
def test_an_interrupt_after_the_rename_makes_the_next_file_full(
    is_taken, chain, paths, monkeypatch
):
    table, _ = chain
    replica = nt.Replica(published(table, paths, full=True))
    table["late"] = [4, 5]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ndtable._util.atomic.sync_folder", Mock(side_effect=KeyboardInterrupt))
        table.publish(path := next(paths))
    if is_taken:
        replica.apply(path)
    assert table.publish(path) == 0
    replica.apply(path)
    replica.apply(published(table, paths))
    assert (replica.version, replica["late"].tolist()) == (1, [4, 5])


@pytest.mark.parametrize("is_named", [False, True])
def test_a_failure_costs_a_full_file_only_if_a_server_could_have_seen_it(
    is_named, chain, paths, monkeypatch
):
    if is_named:
        monkeypatch.setattr(nt._util.atomic, "_open_unnamed", lambda *_: None)
    table, replace = chain[0], os.replace

    def fail_in(name, failure):
        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, OSError)):
            patch.setattr(name, Mock(side_effect=failure))
            (path := next(paths)).touch()  # so that it takes a rename
            table.publish(path)

    def rename_and_fail(temporary, _):
        replace(temporary, next(paths))  # as if a server had already moved it away
        raise OSError(errno.EIO, "The reply was lost")

    published(table, paths, full=True)
    fail_in(SYNC, KeyboardInterrupt)
    assert table.publish(next(paths)) == 1
    fail_in(REPLACE, rename_and_fail)
    fail_in(REPLACE, OSError(errno.ENOSPC, "The disk is full"))
    assert [table.publish(next(paths)) for _ in range(2)] == [0, 1]


def publish_within_a_publish(folder):
    table, errors = nt.EmbeddingTable("int64", 1), []

    def handle(*_):
        try:
            table.publish(f"{folder}/inner")
        except nt.FailedPreconditionError as error:
            errors.append("signal handler" in str(error))

    signal.signal(signal.SIGUSR1, handle)
    nt._util.atomic.sync_folder = lambda _: signal.raise_signal(signal.SIGUSR1)
    return [table.publish(f"{folder}/{number}") for number in range(2)], errors


@pytest.mark.posix
def test_a_signal_handler_cannot_publish_within_a_publish(isolated, tmp_path):
    assert isolated(publish_within_a_publish, str(tmp_path)) == ([0, 1], [True, True])


def publish_past_a_size_limit(folder):
    import resource

    table, keys = nt.EmbeddingTable("int64", 8), np.arange(10_000)
    table.publish(f"{folder}/0")
    table.insert(keys, np.ones((len(keys), 8)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    for full in (False, True):
        with pytest.raises(OSError, match="too large"):
            table.publish(f"{folder}/1", full=full)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    return os.listdir(folder), table.publish(f"{folder}/1")


@pytest.mark.posix
def test_a_publish_that_fails_half_written_loses_no_change(isolated, tmp_path):
    (folder := tmp_path / "published").mkdir()
    assert isolated(publish_past_a_size_limit, str(folder)) == (["0"], 1)
    replica = nt.Replica(folder / "0")
    replica.apply(folder / "1")
    assert replica[range(10_000)].all()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("clears", [False, True])
def test_writes_during_a_publish_go_into_the_next(fails, clears, paths, monkeypatch):
    table, keys = nt.EmbeddingTable("int64", 1), np.arange(6)
    table.insert([0, 1], [[1], [1]])
    replica = nt.Replica(published(table, paths))
    table.insert([2, 3], [[2], [2]])

    def write_and_finish(*_):
        table.clear() if clears else table.remove([0, 2])
        table.insert([3, 4], [[3], [3]])
        if fails:
            os.stat("/absent/file")

    with monkeypatch.context() as patch:
        patch.setattr(nt._util.atomic, "_finish", write_and_finish)
        if fails:
            with pytest.raises(FileNotFoundError):
                table.publish(next(paths))
        else:
            replica.apply(published(table, paths))
            assert replica[keys].ravel().tolist() == [1, 1, 2, 2, 0, 0]
    replica.apply(published(table, paths))
    assert replica.version == (0 if clears else 2 - fails)
    assert (len(replica), replica[keys].tolist()) == (len(table), table[keys].tolist())


def publish_from_threads(folder):
    table, places = nt.EmbeddingTable("int64", 4, max_rows=300), {}
    rng, names = np.random.default_rng(0), itertools.count()

    def publish():
        for _ in range(20):
            path = f"{folder}/{next(names)}"
            places[table.publish(path)] = path

    def publish_twice_over():
        other = threading.Thread(target=publish)
        other.start(), publish(), other.join()

    def train():
        table.update(rng.integers(1000, size=100), np.ones((100, 4)), OPTIMIZERS[0])

    while_running([train], publish_twice_over)
    publish()
    replica = nt.Replica(places[0])
    for place in range(1, 60):
        replica.apply(places[place])
    return np.array_equal(replica[range(1000)], table[range(1000)]) and len(replica) == len(table)


def test_threads_may_train_and_publish_at_once(isolated, tmp_path):
    assert isolated(publish_from_threads, str(tmp_path))


def read_while_applying(folder):
    """Each version has the same number in all the rows that it holds, and a third are missing."""
    table, keys = nt.EmbeddingTable("int64", 8), np.arange(30_000)
    for number in range(1, 41):
        table.insert(keys, np.full((len(keys), 8), number))
        table.remove(keys[number % 3 :: 3])
        table.publish(f"{folder}/{number}", full=number % 10 == 0)
    replica, seen = nt.Replica(f"{folder}/1"), set()

    def read():
        firsts = replica[keys][:, 0]
        number = int(firsts.max())
        assert np.array_equal(firsts, np.where(keys % 3 == number % 3, 0, number))
        seen.add(number)

    def apply_all():
        deadline = time.monotonic() + 60
        for number in range(2, 41):
            while number % 8 == 2 and number - 1 not in seen and time.monotonic() < deadline:
                time.sleep(0.001)
            replica.apply(f"{folder}/{number}")

    while_running([read, read], apply_all)
    return sorted(seen)


def test_readers_see_one_version_or_the_next(isolated, tmp_path):
    assert {1, 9, 17, 25, 33} <= set(isolated(read_while_applying, str(tmp_path)))


def read_while_a_file_is_opened(folder):
    """A pipe holds `apply` inside its reading for as long as nobody opens the other end."""
    table, pipe = nt.EmbeddingTable("int64", 1), f"{folder}/pipe"
    table[7] = [1]
    table.publish(f"{folder}/0")
    replica, has_begun = nt.Replica(f"{folder}/0"), threading.Event()
    os.mkfifo(pipe)
    nt._util.atomic.require_regular_file = lambda _: has_begun.set()
    with ThreadPoolExecutor(1) as pool:
        applying = pool.submit(replica.apply, pipe)
        has_begun.wait()
        time.sleep(0.05)
        answer = replica[7].tolist(), applying.done()
        open(pipe, "wb").close()
    return answer


@pytest.mark.posix
def test_readers_are_answered_while_a_file_is_read(isolated, tmp_path):
    assert isolated(read_while_a_file_is_opened, str(tmp_path)) == ([1], False)
