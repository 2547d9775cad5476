"""Calls amid what the interpreter may do: exit, run the input's code, or give a small stack."""

import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
import time

import numpy as np
import pytest

import ndtable as nt
from support.table_checks import TEXT, numbered

EXIT_AMID_CALLS = """
import threading, time
import numpy as np
import ndtable as nt

words = [f"word {{number}}" for number in range(3000)]
numbers = np.arange(len(words))
index, table = nt.Index("str"), nt.HashTable.from_arrays(numbers, words)
index.add(words)
{set_up}

def loop():
    while True:
        try:
            {call}
        except nt.Error:
            pass
        started.set()

class Late:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)  # so that the others want the GIL while the interpreter exits

late, started = Late(), threading.Event()
for _ in range(3):
    threading.Thread(target=loop, daemon=True).start()
started.wait()
__builtins__.late = late
del late
"""
SLEEPER = "class Slow({}):\n    def {}(self): time.sleep(1e-4); return {}"
SLOW_COLUMN = """
import pyarrow
class Column:
    def __arrow_c_array__(self):
        time.sleep(0.01)
        return pyarrow.array(words).__arrow_c_array__()
"""
# Drops the thread's cleanup handlers, as the `longjmp` of an image library at a damaged file does.
JUMP = """
import ctypes
libc = ctypes.PyDLL(None)
def jump():
    buffer = ctypes.create_string_buffer(32)
    libc._pthread_cleanup_push(buffer, libc.getpid, None)
    ctypes.c_size_t.from_buffer(buffer, 24).value = 0
    libc._pthread_cleanup_pop(buffer, 0)
"""


@pytest.mark.parametrize(
    ("call", "set_up"),
    [
        ("index.keys_at(numbers)", ""),
        ("table.lookup(numbers)", ""),
        ("nt.serialize_tensor([np.True_] * 1000)", ""),
        ("index.lookup(keys)", "import pyarrow; keys = pyarrow.array(words)"),
        ("index.lookup(keys)", "import pandas; keys = pandas.Series(words)"),
        ("index.lookup(keys)", "import polars; keys = polars.Series(words)"),
        ("index.add(words, return_new=Slow())", SLEEPER.format("", "__bool__", True)),
        ("table.accumulate(1, 1, Slow())", SLEEPER.format("", "__repr__", "''")),
        ("nt.serialize_tensor([Slow(1)])", SLEEPER.format("np.float32", "__float__", 1.0)),
        ("index.lookup(keys)", "keys = words * 100"),
        ("nt.hash_bucket(Column(), 10)", SLOW_COLUMN),
        ("nt.string_join([Column()])", SLOW_COLUMN),
        pytest.param(
            "index.keys_at(0), jump(), nt.list_diff(Column(), [])",
            SLOW_COLUMN + JUMP,
            marks=pytest.mark.linux,
        ),
    ],
    ids=lambda code: code[:28],
)
def test_the_interpreter_exits_while_daemon_threads_call(call, set_up, run_python):
    code = EXIT_AMID_CALLS.format(call=call, set_up=set_up) + "print('done')"
    assert [run_python(code) for _ in range(2)] == ["done"] * 2


def read_lists_that_change():
    def treacherous(base, method, change):
        def convert(self):
            change()
            return base(1).item()

        return type("Treacherous", (base,), {method: convert})(1)

    def replace():
        items[-1] = 2

    calls = [
        nt.serialize_tensor,
        lambda items: nt.HashTable("int64", "float64").insert(range(40), items),
        lambda items: nt.Index("int64").add(items),
        lambda items: nt.list_diff(items, []),
    ]
    items, outcomes = [], set()
    for kind in [(np.float32, "__float__"), (np.int32, "__index__")]:
        for change in (replace, items.clear):
            for call in calls:
                items[:] = [2] * 39 + [treacherous(*kind, change)]
                try:
                    call(items)
                    outcomes.add("a result")
                except nt.Error:
                    outcomes.add("an error")
    return sorted(outcomes)


def test_an_item_may_change_the_list_that_holds_it(isolated, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")
    assert isolated(read_lists_that_change) == ["a result", "an error"]


def test_a_list_that_shrinks_while_it_is_read_is_an_error():
    class Clearing(np.float32):
        def __float__(self):
            items.clear()
            return 1.0

    items = [1.0, Clearing(1), *range(40)]
    with pytest.raises(nt.InvalidArgumentError, match="changed while it was read"):
        nt.HashTable("int64", "float64").insert(range(42), items)


def look_up_a_string_that_a_finalizer_frees():
    class Finalized:
        def __del__(self):
            items[:] = ["a"] * len(items)

    index = nt.Index("str")
    for threshold in range(1, 40):
        items = ["a", "".join(["\ud800", "b" * 50]), "c"]
        gc.collect()
        cycle = Finalized()
        cycle.itself = cycle
        del cycle
        gc.set_threshold(threshold)
        assert index.lookup(items).tolist() == [-1] * 3
        gc.set_threshold(700)
    return True


def test_the_collector_may_free_a_string_that_cannot_be_encoded(isolated, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "debug")
    assert isolated(look_up_a_string_that_a_finalizer_frees)


def look_up_keys_that_another_argument_frees():
    table = nt.HashTable.from_arrays([0], [7])

    class Flag:
        def __bool__(self):
            keys.resize(1, refcheck=False)
            return True

    keys = np.zeros(10_000_000, np.int64)
    values, _ = table.lookup(keys, return_found=Flag())
    return values.tolist()


def test_a_flag_is_read_before_the_keys_that_it_could_free(isolated):
    assert isolated(look_up_keys_that_another_argument_frees) == [7]


def run_on_a_stack(size, work):
    """Runs `work` in a thread with that stack, or the smallest above it that the system allows."""
    if sys.version_info >= (3, 14):
        size = max(size, 56 << 10)  # on less, its guard against recursion stops NumPy itself
    for allowed in range(size, 1 << 20, 4096):
        with contextlib.suppress(ValueError):
            threading.stack_size(allowed)
            break
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def call_everything_on_a_small_stack(size, folder):
    floats = np.random.default_rng(0).random(300_000)  # here, as its import needs a large stack

    def work():
        for dtype, shape in [("str", ()), ("str", (2,)), ("int64", (3,)), ("int32", (9,))]:
            for count in (1, 40_000):
                keys = numbered(np.arange(count * np.prod(shape, dtype=int)), dtype)
                keys = keys.reshape(count, *shape)
                index = nt.Index(dtype, key_shape=shape)
                table = nt.HashTable.from_arrays(keys, index.add(keys), key_ndim=len(shape))
                table.accumulate(keys, 1)
                table.save(os.path.join(folder, "table"))
                for stored in (
                    nt.load(os.path.join(folder, "table")),
                    pickle.loads(pickle.dumps(table)),
                ):
                    assert np.array_equal(stored[keys], index[keys] + 1)
                sizes.append(table.remove(keys))
                assert len(nt.join(keys, keys, key_ndim=len(shape))[0]) == count
        for keys in (floats, np.arange(80_000).reshape(-1, 2)):
            assert (
                len(nt.unique(keys, axis=0)) == len(nt.unique(keys, True, axis=0)[1]) == len(keys)
            )
        sizes.append(len(nt.list_diff(nt.string_join([["a", "b"], "c"]), ["ac"])[0]))

    sizes = []
    run_on_a_stack(size, work)
    return sizes


@pytest.mark.parametrize("kibibytes", [48, 64, 112, 128])
def test_a_thread_with_a_small_stack(kibibytes, isolated, tmp_path):
    sizes = isolated(call_everything_on_a_small_stack, kibibytes << 10, str(tmp_path))
    assert sizes == [1, 40_000] * 4 + [1]


def read_deep_lists_on_the_smallest_stack():
    def work():
        for depth in range(64):
            with contextlib.suppress(nt.ResourceExhaustedError):
                nt.Index("int64").add(np.zeros((1,) * depth, int).tolist())
                depths.append(depth)

    depths = []
    run_on_a_stack(32 << 10, work)
    return depths[:5]


def test_lists_that_are_too_deep_for_the_stack_are_refused(isolated):
    assert isolated(read_deep_lists_on_the_smallest_stack) == [0, 1, 2, 3, 4]


def doubled(innermost, times):
    for _ in range(times):
        innermost = [innermost, innermost]
    return innermost


def errors_for_lists_that_share_rows():
    errors = set()
    for innermost, times in [([], 40), ([[]], 40), ([1], 40), (None, 40), ([], 30)]:
        for call in (nt.Index("int64").add, nt.Index("str").lookup, nt.serialize_tensor):
            with pytest.raises(nt.Error) as caught:
                call(doubled(innermost, times))
            errors.add(caught.typename)
    return sorted(errors)


def test_lists_that_share_rows_are_counted_even_if_empty(isolated):
    assert isolated(errors_for_lists_that_share_rows) == ["ResourceExhaustedError"]


def interrupt_long_walks():
    """The walks would end in other errors, at the last item."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    keys = [doubled([], 24), [1]]
    for call in (nt.Index("int64").add, nt.serialize_tensor):
        with pytest.raises(KeyboardInterrupt) as caught:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            call(keys)
        assert caught.value.__context__ is None
    return True


@pytest.mark.posix
def test_a_long_walk_notices_an_interrupt(isolated):
    assert isolated(interrupt_long_walks)


def turns_of_another_thread(call):
    """How often another thread runs during `call`, if the GIL changes hands only when released."""
    turns, stop = 0, threading.Event()

    def count():
        nonlocal turns
        while not stop.is_set():
            turns += 1
            time.sleep(1e-4)

    sys.setswitchinterval(1000)
    thread = threading.Thread(target=count)
    thread.start()
    before = turns
    call()
    after = turns
    stop.set()
    thread.join()
    return after - before


def small_calls_that_hold_the_gil():
    nt.set_num_threads(1)
    keys, long = np.arange(2000), b"x" * 200_000

    def of_long_strings(removed):
        table = nt.HashTable.from_arrays(keys, [long] * len(keys))
        table.remove(keys[:removed])
        return table

    removing, overwriting, index = of_long_strings(1000), of_long_strings(1000), nt.Index("bytes")
    index.add([b"%d" % key + long for key in keys])
    many = np.arange(8_000_000)
    mixed = nt.HashTable.from_arrays(range(100_000), [long] + [b""] * 99_999)
    emptying = nt.HashTable.from_arrays(many, many)
    emptying.remove(many[: 3 * len(many) // 4])
    calls = {
        "remove and compact": lambda: removing.remove(keys[-1:]),
        "overwrite and compact": lambda: overwriting.insert([1999], [b""]),
        "remove and shrink": lambda: emptying.remove(many[-1:]),
        "look up long values": lambda: removing.lookup(keys),
        "look up the one long value": lambda: mixed.lookup(np.zeros(2000, np.int64)),
        "take long keys": lambda: index.keys_at(keys),
        "spread a default": lambda: nt.HashTable("int64", "int64", value_shape=10**8, default=1),
    }
    return [name for name, call in calls.items() if turns_of_another_thread(call) == 0]


def test_a_small_call_with_much_to_do_releases_the_gil(isolated):
    assert isolated(small_calls_that_hold_the_gil) == []


def turns_while_a_fork_waits():
    nt.set_num_threads(1)
    keys, index, small = np.arange(30_000_000), nt.Index("int64"), nt.Index("int64")
    threading.Thread(target=index.add, args=[keys]).start()
    time.sleep(0.02)

    def fork():
        if (child := os.fork()) == 0:
            os._exit(len(index) not in (0, len(keys)) or small.copy().add(5))
        children.append(child)

    children = []
    turns = turns_of_another_thread(fork)
    return turns > 0, os.waitpid(children[0], 0)[1]


@pytest.mark.posix
def test_a_fork_waits_for_a_long_call_without_the_gil(isolated):
    assert isolated(turns_while_a_fork_waits) == (True, 0)


def calls_that_end_while_a_fork_waits():
    nt.set_num_threads(1)
    keys, index, other, counts = np.arange(30_000_000), nt.Index("int64"), nt.Index("int64"), []
    long_call = threading.Thread(target=index.add, args=[keys])

    def look_up():
        time.sleep(0.05)
        for _ in range(5):
            other.lookup(keys[:10_000])
        counts.append(long_call.is_alive())

    beside = threading.Thread(target=look_up)
    long_call.start(), beside.start()
    time.sleep(0.02)
    if (child := os.fork()) == 0:
        os._exit(0)
    beside.join(), os.waitpid(child, 0)
    return counts


@pytest.mark.posix
def test_a_fork_that_waits_holds_back_no_moderate_call(isolated):
    assert isolated(calls_that_end_while_a_fork_waits) == [True]


def conversions_that_hold_the_gil():
    """A timer's handler runs once for each turn that the interpreter gets."""
    words = np.array(["a word of some length"] * 2_000_000, TEXT)
    listed, zeros = words.tolist(), np.zeros(len(words), np.int64)
    index, texts, blobs = (
        nt.Index("str"),
        *(nt.HashTable("int64", kind, default="ab") for kind in (str, bytes)),
    )
    wide = nt.HashTable("int64", "str", default="x" * 200_000)
    calls = {
        "list in": lambda: index.lookup(listed),
        "text in": lambda: index.lookup(words),
        "text out": lambda: texts.lookup(zeros),
        "long text out": lambda: wide.lookup(zeros[:1000]),
        "bytes out": lambda: blobs.lookup(zeros),
    }
    turns, holding = [], []
    signal.signal(signal.SIGALRM, lambda _, frame: turns.append(frame.f_code.co_filename))
    signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
    for name, call in calls.items():
        turns.clear()
        call()
        if "<string>" not in turns:
            holding.append(name)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return holding


@pytest.mark.posix
def test_long_conversions_give_the_interpreter_turns(isolated):
    assert isolated(conversions_that_hold_the_gil) == []
