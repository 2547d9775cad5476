"""The parts of `ShardedTable` that need no Ray: routing, checkpoint folders and imports."""

import contextlib
import copy
import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import ndtable as nt
from ndtable._tables.schema import Schema
from ndtable._util import atomic
from ndtable.distributed import ShardedTable, _checkpoints, _manifest, _shard
from ndtable.distributed._routing import Routes, overlapping
from support.paths import TESTS

STORED = TESTS / "stored" / "checkpoint_v1"


def shards_of(keys, count, dtype="int64", key_shape=()):
    schema = Schema.of_keys(dtype, key_shape)
    routes = Routes(schema, schema.query(keys), count)
    shards = np.full(routes.size, -1)
    for shard, positions in routes.positions.items():
        shards[positions] = shard
    return shards.tolist()


def save(folder, number):
    """Save a checkpoint of two shards that each hold `number`."""
    table = nt.HashTable.from_arrays([0], [number])
    _checkpoints.save(str(folder), 2, lambda paths: write(table, paths))


def write(table, paths):
    return [_checkpoints.write_shard(table, path) for path in paths]


def numbers_in(folder):
    numbers = []

    def read(blank, files):
        numbers[:] = [file.load()[0] for file in files]

    _checkpoints.load(str(folder), read)
    return numbers


def generations(folder):
    return sorted(folder.glob("generation-*"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "checkpoint")


# Checkpoints depend on these. They are `XXH3(key) * 1000 >> 64` by the xxHash reference library.
@pytest.mark.parametrize(
    ("dtype", "key_shape", "keys", "shards"),
    [
        ("int64", (), [0, 1, -1, 2**40], [779, 186, 316, 706]),
        ("int32", (), [0, 1, -1], [283, 855, 802]),
        ("uint8", (), [0, 255], [766, 838]),
        ("int16", (3,), [[1, 2, 3], [3, 2, 1]], [765, 942]),
        ("str", (), ["", "a", "héllo", "x" * 300], [175, 901, 415, 647]),
        ("bytes", (), ["", "a", "héllo", "x" * 300], [175, 901, 415, 647]),
        ("str", (2,), [["ab", "c"], ["a", "bc"]], [87, 991]),
        ("M8[s]", (), np.array([0, 1, -1], "M8[s]"), [779, 186, 316]),
        ({"a": "int8"}, (), [(0,), (1,), (-1,)], [779, 186, 316]),
        ({"a": "str", "b": "bytes"}, (), [("ab", "c"), ("a", "bc")], [87, 991]),
    ],
)
def test_the_shard_of_a_key_never_changes(dtype, key_shape, keys, shards):
    assert shards_of(keys, 1000, dtype, key_shape) == shards


@pytest.mark.parametrize("dtype", ["int8", "uint16", ">i4", "uint64", object])
def test_the_width_of_an_input_does_not_change_the_shard(dtype):
    assert shards_of(np.arange(100).astype(dtype), 7) == shards_of(list(range(100)), 7)


def test_null_and_out_of_range_keys_go_to_no_shard():
    assert shards_of([None, 0, 256], 1000, "uint8") == [-1, 766, -1]


@pytest.mark.parametrize("old", range(1, 8))
@pytest.mark.parametrize("new", range(1, 8))
def test_a_shard_reads_exactly_the_files_that_hold_its_keys(old, new):
    keys = np.arange(5_000)
    needed = set(zip(shards_of(keys, new), shards_of(keys, old), strict=True))
    read = {(shard, file) for shard in range(new) for file in overlapping(shard, new, old)}
    assert read == needed


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_version_1_checkpoint_loads_in_slices(count, monkeypatch):
    monkeypatch.setattr(_shard, "_SLICE_BYTES", 200)
    shards = [_shard.Shard() for _ in range(count)]

    def read(blank, files):
        for number, shard in enumerate(shards):
            shard.start(blank, files, number, count)

    _checkpoints.load(str(STORED), read)
    keys = [f"key{number}" for number in range(30)]
    for number, (key, shard) in enumerate(zip(keys, shards_of(keys, count, "str"), strict=True)):
        assert shards[shard].run(nt.HashTable.lookup, [key, "absent"]).tolist() == [
            [number, -number],
            [0.5, 1.5],
        ]
    assert sum(shard.run(len) for shard in shards) == 30


def test_a_save_replaces_the_last_and_sweeps_only_its_own_kind(tmp_path):
    save(tmp_path, 1)
    left_by_a_crash = tmp_path / _manifest.new_generation()
    left_by_a_crash.mkdir()
    (tmp_path / "notes").mkdir()
    save(tmp_path, 2)
    assert numbers_in(tmp_path) == [2, 2]
    assert len(generations(tmp_path)) == 1
    assert (tmp_path / "notes").exists()


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_folder_as_it_was(tmp_path, error):
    save(tmp_path, 1)
    before = sorted(tmp_path.rglob("*"))

    def write_one(paths):
        write(nt.HashTable.from_arrays([0], [2]), paths[:1])
        raise error

    with pytest.raises(type(error)):
        _checkpoints.save(str(tmp_path), 2, write_one)
    assert sorted(tmp_path.rglob("*")) == before
    assert numbers_in(tmp_path) == [1, 1]


def test_a_save_interrupted_just_after_its_commit_keeps_its_files(tmp_path, monkeypatch):
    save(tmp_path, 1)
    old, sync = _manifest.read(str(tmp_path)), atomic.sync_folder

    def interrupt(folder):
        if _manifest.read(str(tmp_path)) != old:
            raise KeyboardInterrupt
        sync(folder)

    monkeypatch.setattr(atomic, "sync_folder", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, 2)
    assert numbers_in(tmp_path) == [2, 2]


def test_files_that_the_caller_cannot_see_are_not_committed(tmp_path):
    save(tmp_path / "shared", 1)
    table, elsewhere = nt.HashTable.from_arrays([0], [2]), [str(tmp_path / "private")]
    with pytest.raises(nt.FailedPreconditionError, match="every shard share"):
        _checkpoints.save(str(tmp_path / "shared"), 1, lambda _: write(table, elsewhere))
    assert numbers_in(tmp_path / "shared") == [1, 1]


def test_concurrent_saves_always_leave_one_whole_checkpoint(tmp_path):
    def save_and_load(number):
        save(tmp_path, number)
        return numbers_in(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        assert all(first == second for first, second in pool.map(save_and_load, range(24)))
    assert len(generations(tmp_path)) == 1


def test_a_load_that_a_save_overtakes_starts_again(tmp_path):
    save(tmp_path, 1)
    seen = []

    def read(blank, files):
        seen.append(files[0].load()[0])
        if len(seen) == 1:
            save(tmp_path, 2)
        seen.append(files[1].load()[0])

    _checkpoints.load(str(tmp_path), read)
    assert seen == [1, 2, 2]


def test_a_load_that_was_overtaken_makes_the_next_save_wait(tmp_path):
    save(tmp_path, 1)
    seen, saves = [], []

    def read(blank, files):
        saves.append(pool.submit(save, tmp_path, len(saves) + 2))
        wait(saves, timeout=None if len(saves) == 1 else 0.5)
        seen.append(files[0].load()[0])

    with ThreadPoolExecutor(1) as pool:
        _checkpoints.load(str(tmp_path), read)
    assert (seen, numbers_in(tmp_path)) == ([2], [3, 3])


@pytest.mark.parametrize("stale_reads", [1, 1000])
def test_a_load_tries_again_a_few_times_if_a_file_goes_stale(stale_reads, stored):
    attempts = []

    def read(blank, files):
        attempts.append(files)
        if len(attempts) <= stale_reads:
            raise OSError(errno.ESTALE, "Stale file handle")

    with pytest.raises(OSError, match="Stale") if stale_reads > 1 else contextlib.nullcontext():
        _checkpoints.load(str(stored), read)
    assert 1 < len(attempts) < 10


def test_a_save_that_cannot_list_its_folder_has_still_saved(tmp_path, monkeypatch):
    def refuse(folder):
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(_checkpoints.os, "listdir", refuse)
        save(tmp_path, 1)
        save(tmp_path, 2)
    assert (numbers_in(tmp_path), len(generations(tmp_path))) == ([2, 2], 1)


def test_a_handle_with_a_default_of_long_text_can_be_copied(in_process):
    table = ShardedTable("int64", "str", num_shards=2, value_shape=2, default="x" * 40)
    assert copy.deepcopy(table)[[None, 1]].tolist() == [["x" * 40] * 2] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "not the manifest"),
        ({"version": 2}, "upgrade ndtable"),
        ({"version": True}, "damaged"),
        ({"version": "1"}, "damaged"),
        ({"generation": "generation-" + "0" * 16}, "damaged"),
        ({"generation": 7}, "damaged"),
        ({"checksums": []}, "damaged"),
        ({"checksums": [1, 2, 3]}, "damaged"),
        ({"checksums": ["\ud800"]}, "damaged"),
        ({"digest": None}, "damaged"),
    ],
)
def test_a_changed_manifest_is_refused(stored, change, message):
    path = stored / _manifest.NAME
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(nt.DataLossError, match=message):
        ShardedTable.load(stored)


@pytest.mark.parametrize(
    "data", [b"", b'{"format": "ndt', b"\x89PNG\xff", b"[]", pytest.param(b"[" * 10**5, id="deep")]
)
def test_a_cut_or_foreign_manifest_is_refused(stored, data):
    (stored / _manifest.NAME).write_bytes(data)
    with pytest.raises(nt.DataLossError, match=_manifest.NAME):
        ShardedTable.load(stored)


@pytest.mark.parametrize("form", ["{stored}/{name}", "../checkpoint/{name}", "{name}/../../x"])
def test_a_manifest_cannot_point_outside_its_folder(stored, tmp_path, form):
    manifest = _manifest.read(str(stored))
    generation = form.format(stored=stored, name=manifest.generation)
    (tmp_path / "other").mkdir()
    _manifest.write(str(tmp_path / "other"), manifest._replace(generation=generation))
    with pytest.raises(nt.DataLossError, match="damaged"):
        ShardedTable.load(tmp_path / "other")


def test_a_swapped_or_missing_shard_file_is_refused(stored):
    files = sorted(stored.rglob("*.safetensors"))
    shutil.copy(files[0], files[1])
    with pytest.raises(nt.DataLossError, match=files[1].name):
        ShardedTable.load(stored)
    files[1].unlink()
    with pytest.raises(FileNotFoundError):
        ShardedTable.load(stored)


def test_a_folder_without_a_checkpoint_is_not_found(tmp_path):
    with pytest.raises(FileNotFoundError):
        ShardedTable.load(tmp_path)


@pytest.mark.parametrize("count", [0, -1, 2**32, 1.5, "2"])
def test_a_bad_shard_count_is_refused(count):
    with pytest.raises(nt.InvalidArgumentError, match="num_shards must be"):
        ShardedTable("int64", "int64", num_shards=count)
    with pytest.raises(nt.InvalidArgumentError, match="num_shards must be"):
        ShardedTable.load(STORED, num_shards=count)


def test_without_ray_the_import_names_the_extra(run_python):
    code = "import sys; sys.modules['ray'] = None; import ndtable.distributed"
    with pytest.raises(AssertionError, match=r"ModuleNotFoundError: .*ndtable\[ray\].*install ray"):
        run_python(code)


@pytest.mark.heavy
def test_the_torch_modules_need_no_ray(run_python):
    code = "import sys; sys.modules['ray'] = None; import ndtable.torch as ntt"
    assert run_python(f"{code}; print(ntt.Embedding('str', 3)(['oak']).shape[1])") == "3"


def test_imports_are_lazy(run_python):
    code = "import sys, ndtable; print({'ndtable.distributed', 'ray'} & set(sys.modules))"
    assert run_python(code) == "set()"
