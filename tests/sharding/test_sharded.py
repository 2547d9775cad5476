"""`ShardedTable` on a real Ray of two nodes: `tests/loopback-only pytest -m ray`."""

import collections
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedTable, _handle
from ndtable.distributed._actors import Actors
from support.loopback import require_loopback
from support.paths import ROOT
from support.shards import has_ended, in_shard, kill, nodes_of

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    # Ray leaves its log files and child processes to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

STORED = ROOT / "tests" / "stored" / "checkpoint_v1"
WORDS = ["", "a", "a\0", "\0", "héllo", "x" * 40, *(f"word{number}" for number in range(40))]
KEYS = np.arange(300)


@pytest.fixture
def squares(keep):
    table = keep(ShardedTable("int64", "int64", num_shards=3, default=-1))
    table.insert(KEYS, KEYS**2)
    return table


def keys_in(table, shard):
    return in_shard(table, shard, lambda shard: shard.run(nt.HashTable.export)[0])


def described(result):
    """All that a caller can tell about a result, in a form that compares."""
    if isinstance(result, tuple):
        return [described(item) for item in result]
    if isinstance(result, np.ndarray):
        return result.dtype, result.shape, result.flags.writeable, result.tolist()
    return type(result), result


def entries(table):
    keys, values = table.export()
    pairs = sorted(zip(keys.tolist(), values.tolist(), strict=True))
    return described(keys)[:3], described(values)[:3], pairs


def draw(rng, dtype, shape, variety):
    """Elements from among `variety` different ones, in one of several input forms."""
    numbers = rng.integers(variety, size=shape)
    if dtype in ("str", "bytes"):
        words = WORDS if rng.random() < 0.5 else [word.encode() for word in WORDS]
        array = np.array(words, object)[numbers.ravel()].reshape(shape)
        if words is WORDS and rng.random() < 0.5:
            array = array.astype(np.dtypes.StringDType())
    else:
        array = numbers.astype(rng.choice([dtype, "uint8", ">i4"]))
    return array.tolist() if array.size and rng.random() < 0.3 else array


def random_call(rng, key_dtype, key_shape, value_dtype, value_shape):
    batch = [(), (0,), (1,), (25,), (3, 4), (2, 0)][rng.integers(6)]
    keys = draw(rng, key_dtype, batch + key_shape, 5 if key_shape else len(WORDS))
    methods = ["insert", "lookup", "lookup", "contains", "remove"]
    method = rng.choice(methods if value_dtype in ("str", "bytes") else [*methods, "accumulate"])

    def values(*shapes):
        return draw(rng, value_dtype, shapes[rng.integers(len(shapes))], 20)

    if method == "insert":
        return method, (keys, values(batch + value_shape)), {}
    if method == "accumulate":
        op = str(rng.choice(["add", "min", "max"]))
        return method, (keys, values(batch + value_shape, ()), op), {}
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iuO" and rng.random() < 0.4:
        keys = np.where(rng.random(keys.shape) < 0.2, None, keys)
    if method == "lookup":
        default = values((), value_shape, batch + value_shape) if rng.random() < 0.5 else None
        return method, (keys, default), {"return_found": bool(rng.random() < 0.5)}
    return method, (keys,), {}


@pytest.mark.parametrize(
    ("key_dtype", "key_shape", "value_dtype", "value_shape", "default"),
    [
        ("int64", (), "float32", (3,), [1, 2, 3]),
        ("int16", (3,), "int8", (), 5),
        ("str", (), "bfloat16", (2, 2), None),
        ("bytes", (2,), "str", (), "none\0"),
        ("uint8", (), "bytes", (2,), b"\xff"),
        ("str", (), "bytes", (), b"\0"),
    ],
)
def test_random_histories_equal_those_of_a_local_table(
    keep, tmp_path, key_dtype, key_shape, value_dtype, value_shape, default
):
    options = {"key_shape": key_shape, "value_shape": value_shape, "default": default}
    local = nt.HashTable(key_dtype, value_dtype, **options)
    table = keep(ShardedTable(key_dtype, value_dtype, num_shards=3, **options))
    assert entries(table) == entries(local)

    rng = np.random.default_rng(0)
    for step in range(260):
        if step == 200:
            table.save(tmp_path)
            table = keep(ShardedTable.load(tmp_path, num_shards=2))
        method, args, kwargs = random_call(rng, key_dtype, key_shape, value_dtype, value_shape)
        got, expected = (getattr(each, method)(*args, **kwargs) for each in (table, local))
        assert described(got) == described(expected), (step, method, args, kwargs)
        if step % 21 == 0:
            assert entries(table) == entries(local), step
    assert len(table) == len(local) > 0
    for name in ("key_dtype", "key_shape", "value_dtype", "value_shape"):
        assert getattr(table, name) == getattr(local, name)


def assert_refused_alike(table, local, calls):
    for method, *args in calls:
        with pytest.raises(nt.Error) as expected:
            getattr(local, method)(*args)
        with pytest.raises(nt.Error) as got:
            getattr(table, method)(*args)
        assert (got.type, str(got.value)) == (expected.type, str(expected.value))
    assert len(table) == 0


def test_bad_numbers_are_refused_as_locally_and_reach_no_shard(keep):
    options = {"key_shape": (2,), "value_shape": (2,)}
    table = keep(ShardedTable("int8", "uint8", num_shards=2, **options))
    good = [[number, 0] for number in range(20)]
    calls = [
        ("insert", [*good, [300, 0]], [*good, [1, 1]]),
        ("insert", [*good, [None, 0]], [*good, [1, 1]]),
        ("insert", [*good, [1, 1]], [*good, [256, 0]]),
        ("insert", good, np.ones((20, 2))),
        ("insert", good, [1, 2]),
        ("accumulate", good, [1, 2]),
        ("accumulate", good, 1, "mean"),
        ("accumulate", [], [], "mean"),
        ("lookup", [1.5, 2.5]),
        ("lookup", good, [1, 2, 3]),
        ("contains", [1, 2, 3]),
        ("remove", ["a", "b"]),
        ("__contains__", good),
    ]
    assert_refused_alike(table, nt.HashTable("int8", "uint8", **options), calls)


def test_strings_in_any_form_reach_the_same_shard_and_bad_ones_none(keep):
    import pandas as pd
    import pyarrow as pa

    table = keep(ShardedTable("str", "str", num_shards=2))
    bad = [*(word.encode() for word in WORDS), b"\xff"]
    calls = [
        ("insert", bad, [*WORDS, "a"]),
        ("insert", np.array(bad, "S"), [*WORDS, "a"]),
        ("insert", pa.array(bad[:1] * 3 + bad).dictionary_encode(), [*WORDS, *"abcd"]),
        ("insert", [*WORDS, "a"], pa.array(bad)),
        ("accumulate", WORDS, WORDS),
    ]
    assert_refused_alike(table, nt.HashTable("str", "str"), calls)

    words = WORDS[4:]
    table[pa.array(words).dictionary_encode()] = pd.Series(words, dtype="category")
    forms = [np.array(words), pd.Series(words), pa.array(words, pa.string_view())]
    for keys in [*forms, nt.string_join([words], packed=True)]:
        assert table[keys].tolist() == words
    with_null = pa.array([words[0], None, words[0]]).dictionary_encode()
    assert table.contains(with_null).tolist() == [True, False, True]
    assert words[0] in table
    assert b"\xff" not in table


@pytest.mark.parametrize(
    "fields", [{"a": "str", "day": "M8[D]"}, {"n": "int16", "day": "M8[D]"}, {"day": "M8[s]"}]
)
def test_records_and_times(keep, fields, tmp_path):
    numbers = np.arange(60)
    keys = {
        "a": [f"{n:0{n}}" for n in numbers % 30],
        "n": numbers % 30,
        "day": numbers.astype("M8[D]"),
    }
    table = keep(ShardedTable(fields, "m8[s]", num_shards=2, default=np.timedelta64("NaT", "s")))
    table.insert(keys, np.timedelta64(1, "m"))
    table.accumulate(keys, numbers.astype("m8[s]"))
    assert table.remove({name: column[:10] for name, column in keys.items()}) == 10
    table.save(tmp_path)
    for stored in (table, keep(ShardedTable.load(tmp_path, num_shards=3))):
        assert stored.key_dtype == nt.Index(fields).key_dtype
        seconds = stored[keys]
        assert (
            np.isnat(seconds[:10]).all() and (seconds[10:].view("int64") == numbers[10:] + 60).all()
        )
        exported, values = stored.export()
        assert list(exported) == list(fields) and stored[exported].tolist() == values.tolist()
        assert stored[[None]].tolist() == [None] and stored.remove([]) == 0


def test_large_batches_out_and_the_rest_of_the_handle(squares):
    keys = np.arange(-400_000, 0).reshape(2, -1)  # through the object store, not inline
    squares.insert(keys, -keys)
    out = np.zeros(keys.shape, np.int64)
    assert squares.lookup(keys, out=out) is out
    assert np.array_equal(out, -keys)
    assert squares.lookup([3, 2**70, None, 999], out=out[0, :4]).tolist() == [9, -1, -1, -1]
    assert squares.lookup(3, out=np.zeros((), np.int64)).tolist() == 9
    with pytest.raises(nt.InvalidArgumentError, match="overlap"):
        squares.lookup(keys.view(np.uint64), out=keys)
    with pytest.raises(nt.DTypeError, match="out must be"):
        squares.lookup([1], out=np.zeros(1))
    with pytest.raises(TypeError, match="not iterable"):
        list(squares)
    assert repr(squares) == "<ShardedTable int64 -> int64, 3 shards>"


def test_four_tasks_accumulate_at_once_and_the_totals_are_exact(ray, keep):
    table = keep(ShardedTable("int64", "int64", num_shards=3))
    batches = np.random.default_rng(0).integers(500, size=(4, 50, 1_000))

    @ray.remote
    def count(table, batches):
        table.accumulate(-1, 1)
        for _ in range(6_000):  # wait until all four are running
            if table[-1] == 4:
                break
            time.sleep(0.01)
        started = table[-1]
        for keys in batches:
            table.accumulate(keys, 1)
        return started

    assert ray.get([count.remote(table, share) for share in batches]) == [4] * 4
    assert np.array_equal(table[np.arange(500)], np.bincount(batches.ravel()))


def test_shards_spread_over_both_nodes_and_reserve_no_cpus(ray, keep):
    table = keep(ShardedTable("int64", "int64", num_shards=4))
    table.insert(KEYS, KEYS)
    nodes = {node["NodeID"]: 2 for node in ray.nodes() if node["Alive"]}
    assert len(nodes) == 2
    assert collections.Counter(nodes_of(table)) == nodes
    assert all(len(keys_in(table, shard)) > 50 for shard in range(4))
    reserved = in_shard(table, 0, lambda _: ray.get_runtime_context().get_assigned_resources())
    assert "CPU" not in reserved


def test_a_killed_shard_stays_lost_and_the_checkpoint_recovers(squares, keep, tmp_path):
    squares.save(tmp_path)
    lost = keys_in(squares, 1)
    kept = np.setdiff1d(KEYS, lost)
    kill(squares, 1)
    for call in (
        lambda: squares.accumulate(KEYS, 1),
        lambda: squares.lookup(lost[0]),
        lambda: squares.insert(lost, lost),
        lambda: squares.contains(KEYS),
        lambda: squares.remove(lost),
        lambda: len(squares),
        squares.export,
        lambda: squares.save(tmp_path),
    ):
        with pytest.raises(nt.UnavailableError, match="Shard 1 of 3"):
            call()
    assert np.array_equal(squares[kept], kept**2 + 1)  # the other shards added their part, once
    kill(squares, 2)
    with pytest.raises(nt.UnavailableError, match="Shards 1, 2 of 3"):
        len(squares)
    squares.close()
    assert np.array_equal(keep(ShardedTable.load(tmp_path))[KEYS], KEYS**2)


def test_a_load_ends_though_another_thread_keeps_saving(squares, keep, tmp_path, monkeypatch):
    squares.save(tmp_path)
    starts = []

    def start(owner, count):
        starts.append(count)
        assert len(starts) == 1, "it starts the shards again"
        return Actors(owner, count)

    monkeypatch.setattr(_handle, "Actors", start)
    stop = threading.Event()

    def keep_saving():
        while not stop.wait(0.05):
            squares.save(tmp_path)

    with ThreadPoolExecutor(1) as pool:
        saver = pool.submit(keep_saving)
        try:
            loaded = keep(ShardedTable.load(tmp_path, num_shards=2))
        finally:
            stop.set()
        saver.result()
    assert np.array_equal(loaded[KEYS], KEYS**2)


def test_a_shard_killed_during_save_leaves_the_last_checkpoint(squares, keep, tmp_path):
    squares.save(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    squares.accumulate(KEYS, 1)

    def die_while_saving(shard):
        def save(path):
            Path(path).write_bytes(b"half a file")
            os.kill(os.getpid(), signal.SIGKILL)

        shard._table.save = save

    in_shard(squares, 2, die_while_saving)
    with pytest.raises(nt.UnavailableError, match="Shard 2 of 3"):
        squares.save(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert np.array_equal(keep(ShardedTable.load(tmp_path))[KEYS], KEYS**2)


def test_a_lost_node_loses_its_shard_and_a_load_avoids_it(cluster, keep, tmp_path):
    node = cluster.add_node(num_cpus=1)
    try:
        table = keep(ShardedTable("int64", "int64", num_shards=3))
        table.insert(KEYS, KEYS)
        table.save(tmp_path)
        shard = nodes_of(table).index(node.node_id)
        pid = in_shard(table, shard, lambda _: os.getpid())
    finally:
        cluster.remove_node(node)
    assert has_ended(pid)
    with pytest.raises(nt.UnavailableError, match=f"Shard {shard} of 3"):
        table.lookup(KEYS)
    assert np.array_equal(keep(ShardedTable.load(tmp_path))[KEYS], KEYS)


def test_three_shards_load_as_two_and_as_five(squares, keep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    squares.save("a/relative/folder")
    assert len(list(tmp_path.rglob("*.safetensors"))) == 3
    for count in (2, 5):
        table = keep(ShardedTable.load("a/relative/folder", num_shards=count))
        assert repr(table) == f"<ShardedTable int64 -> int64, {count} shards>"
        assert entries(table) == entries(squares)
        assert table[[*KEYS, 999]].tolist() == [*KEYS**2, -1]


def test_the_version_1_checkpoint_loads(keep):
    table = keep(ShardedTable.load(STORED))
    assert repr(table) == "<ShardedTable str -> float32[2], 3 shards>"
    assert table[[f"key{n}" for n in range(31)]].tolist() == [
        *([n, -n] for n in range(30)),
        [0.5, 1.5],
    ]


@pytest.mark.parametrize("count", [1, 3])
def test_damaged_entries_in_a_shard_file_are_a_data_loss(ray, tmp_path, count):
    folder = shutil.copytree(STORED, tmp_path / "checkpoint")
    path = min(folder.rglob("*.safetensors"))
    data = path.read_bytes()
    start = data.index(b"key", 8 + int.from_bytes(data[:8], "little"))
    path.write_bytes(data[:start] + b"K" + data[start + 1 :])
    with pytest.raises(nt.DataLossError, match=path.name) as caught:
        ShardedTable.load(folder, num_shards=count)
    assert caught.type is nt.DataLossError


def test_closing_reaches_every_copy_of_the_handle(ray, squares, tmp_path):
    pid = in_shard(squares, 0, lambda _: os.getpid())
    copy = pickle.loads(pickle.dumps(squares))
    copy[1000] = 5
    assert squares[1000] == 5
    squares.close()
    squares.close()
    assert repr(squares) == "<ShardedTable int64 -> int64, 3 shards, closed>"
    for table in (squares, copy):
        for method, *args in [
            ("insert", 1, 1),
            ("accumulate", 1, 1),
            ("lookup", 1),
            ("contains", 1),
            ("remove", 1),
            ("export",),
            ("__len__",),
            ("save", tmp_path),
        ]:
            with pytest.raises(nt.FailedPreconditionError, match="closed"):
                getattr(table, method)(*args)
    copy.close()
    assert has_ended(pid)


def test_dropping_the_last_handle_ends_the_shards(ray):
    table = ShardedTable("int64", "int64", num_shards=1)
    pid = in_shard(table, 0, lambda _: os.getpid())
    del table
    assert has_ended(pid)


def test_without_a_running_ray_the_error_says_to_start_one():
    require_loopback()
    code = "from ndtable.distributed import *; ShardedTable('int64', 'int64', num_shards=1)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert re.search(r"FailedPreconditionError: .*ray\.init\(\)", run.stderr)


def test_ray_is_not_started_outside_the_wrapper(monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(pytest.fail.Exception, match="loopback-only"):
        require_loopback()


def test_the_manual_runs(cluster, tmp_path):
    page = (ROOT / "docs" / "sharding.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    expected = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"RAY_ADDRESS": cluster.address},
        text=True,
        timeout=120,
    )
    assert expected
    assert [line for line in output.splitlines() if line in expected] == expected
