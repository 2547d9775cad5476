"""The functions on arrays, beside the fastest of NumPy, pandas, polars, pyarrow and fastremap.

Each peer starts from its own kind of array and may answer in its own, in any order where the job
leaves that open. A peer that cannot take rows is given them packed into int64, with ranges that it
knows beforehand. The answer of every peer that is timed is checked against ndtable's.
"""

import argparse
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fastremap
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import ndtable as nt
from timing import (
    distinct_integers,
    distinct_words,
    in_new_process,
    in_turns,
    on_each,
    report,
    seconds,
    status_bytes,
    zipf_ranks,
)

SIZES, MEMORY_SIZE = (1_000, 100_000, 4_000_000), 40_000_000
KEYS_IN_A_TURN, SECONDS_IN_A_CELL = 200_000, 0.3
WORST_TARGET, SMALL_TARGET, MEAN_TARGET, MEMORY_TARGET = 0.9, 0.7, 2, 3
# In a trial, a peer may take this many times as long as the fastest and still be timed in turns,
# or this many and still be tried at a larger size.
CONTENDER, FAR_BEHIND = 1.5, 3
ROW_BITS = 21

Array = NDArray[Any]
Rng = np.random.Generator


def distinct(rng: Rng, size: int) -> Array:
    return distinct_integers(size) ^ rng.integers(2**63)


def zipf(rng: Rng, size: int) -> Array:
    return distinct(rng, size // 4)[zipf_ranks(rng, size // 4, size)]


def dense(rng: Rng, size: int) -> Array:
    return rng.integers(min(size // 10, 10_000), size=size)


def floats(rng: Rng, size: int) -> Array:
    return rng.standard_normal(size // 2)[rng.integers(size // 2, size=size)]


def strings(rng: Rng, size: int) -> pa.Array:
    words = pa.array(distinct_words(size // 4)).cast(pa.string())
    words = words.combine_chunks() if isinstance(words, pa.ChunkedArray) else words
    return words.take(rng.permutation(len(words))[zipf_ranks(rng, len(words), size)])


def edges(rng: Rng, size: int) -> Array:
    """Pairs of vertices, as in a mesh: each stands about twice."""
    pairs = rng.integers(min(size // 6, 2**ROW_BITS), size=(size // 2, 2))
    return pairs[rng.integers(len(pairs), size=size)]


def voxels(rng: Rng, size: int) -> Array:
    """The cells of points on a sphere, about four in each."""
    points = rng.standard_normal((size, 3), np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.floor((points + 1) * np.sqrt(size / 70)).astype(np.int32)


def labels(rng: Rng, size: int) -> Array:
    """A segmentation: boxes with edges of about 12 voxels, numbered with gaps."""
    side = round(size ** (1 / 3))
    shape = side, side, size // side**2
    cuts = [np.cumsum(rng.random(length) < 1 / min(12, side // 3)) for length in shape]
    boxes = [cut[-1] + 1 for cut in cuts]
    ids = rng.integers(10 * np.prod(boxes), size=boxes, dtype=np.uint32)
    return np.asfortranarray(ids[np.ix_(*cuts)])


DATA = {
    make.__name__: make for make in (distinct, zipf, dense, floats, strings, edges, voxels, labels)
}


def ndim(keys: Any) -> int:
    """The axes of one key."""
    return int(getattr(keys, "ndim", 1) == 2)


def flat(keys: Any) -> Any:
    """Single keys in the order of their memory."""
    if isinstance(keys, pa.Array):
        return keys
    if not ndim(keys):
        return keys.ravel(order="K")
    packed = keys[:, 0].astype(np.int64)
    for column in keys.T[1:]:
        packed <<= ROW_BITS
        packed |= column
    return packed


def unpacked(packed: Any, like: Any) -> Any:
    if not ndim(like):
        return packed
    packed, rows = np.asarray(packed), np.empty((len(packed), like.shape[1]), like.dtype)
    for column, shift in zip(rows.T[::-1], itertools.count(0, ROW_BITS)):
        np.bitwise_and(packed >> shift, 2**ROW_BITS - 1, out=column, casting="unsafe")
    return rows


class Library(NamedTuple):
    """How a peer holds keys. `hold` is not timed, and `column` is."""

    hold: Callable[[Any], Any]
    column: Callable[[Any], Any]


def library(of_array: Callable[[Any], Any], of_strings: Callable[[Any], Any]) -> Library:
    def hold(keys: Any) -> Any:
        if isinstance(keys, pa.Array):
            return of_strings(keys)
        return keys if ndim(keys) else of_array(flat(keys))

    return Library(hold, lambda held: of_array(flat(held)) if ndim(held) else held)


LIBRARIES = {
    "numpy": library(np.asarray, lambda keys: np.array(keys.to_pylist(), "S")),
    "pandas": library(np.asarray, pa.Array.to_pandas),
    "polars": library(pl.Series, pl.Series),
    "pyarrow": library(pa.array, pa.array),
    "fastremap": library(np.asarray, np.asarray),
}


def starts_of_runs(ordered: Array) -> Array:
    is_start = np.empty(len(ordered), bool)
    is_start[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:])
    return is_start


def sort_and_mask(keys: Array) -> tuple[Array]:
    ordered = np.sort(keys)
    return (ordered[starts_of_runs(ordered)],)


def sort_and_count(keys: Array) -> tuple[Array, Array]:
    ordered = np.sort(keys)
    starts = np.flatnonzero(starts_of_runs(ordered))
    return ordered[starts], np.diff(starts, append=len(keys))


def bincount(keys: Array) -> tuple[Array, Array]:
    counts = np.bincount(keys)
    values = np.flatnonzero(counts)
    return values, counts[values]


def bincount_inverse(keys: Array) -> tuple[Array, Array]:
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1).take(keys)


def arrow_sorted(keys: pa.Array) -> tuple[pa.Array]:
    return (pc.unique(keys).sort(),)


def arrow_inverse(keys: pa.Array) -> tuple[pa.Array, pa.Array]:
    encoded = keys.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary)
    ranks = np.empty(len(order), np.int64)
    ranks[order.to_numpy()] = np.arange(len(order))
    return encoded.dictionary.take(order), ranks.take(encoded.indices.to_numpy())


def arrow_factorize(keys: pa.Array) -> tuple[pa.Array, pa.Array]:
    encoded = keys.dictionary_encode()
    return encoded.dictionary, encoded.indices


def pandas_counts(keys: Any) -> tuple[Any, Any]:
    counts = pd.Series(keys, copy=False).value_counts(sort=False)
    return counts.index, counts


def renumber(keys: Array) -> tuple[None, Array]:
    return None, fastremap.renumber(keys, start=0, preserve_zero=False)[0]


def compare_each(keys: Array, values: Array) -> Array:
    found = keys == values[0]
    for value in values[1:]:
        found |= keys == value
    return found


def lookup_table(keys: Array, values: Array) -> Array:
    is_member = np.zeros(values.max() + 2, bool)
    is_member[values] = True
    return is_member.take(keys, mode="clip")


def polars_join(left: pl.Series, right: pl.Series) -> tuple[pl.Series, pl.Series]:
    one, other = (
        side.to_frame("key").lazy().with_row_index(name)
        for side, name in ((left, "left"), (right, "right"))
    )
    return tuple(one.join(other, on="key").select("left", "right").collect())


def arrow_join(left: pa.Array, right: pa.Array) -> tuple[Any, Any]:
    one, other = (
        pa.table({"key": side, name: np.arange(len(side))})
        for side, name in ((left, "left"), (right, "right"))
    )
    pairs = one.join(other, "key", join_type="inner")
    return pairs["left"], pairs["right"]


def pandas_join(left: Any, right: Any) -> tuple[Array, Array]:
    return pd.Index(left).join(pd.Index(right), how="inner", return_indexers=True)[1:]


def numpy_join(left: Array, right: Array) -> tuple[Array, Array]:
    order = right.argsort(kind="stable")
    ordered = right[order]
    starts = ordered.searchsorted(left)
    counts = ordered.searchsorted(left, "right") - starts
    lefts = np.repeat(np.arange(len(left)), counts)
    return lefts, order[np.arange(len(lefts)) + (starts - counts.cumsum() + counts)[lefts]]


def sample(rng: Rng, keys: Any, count: int) -> Any:
    keys = keys if ndim(keys) else flat(keys)
    return keys.take(rng.integers(len(keys), size=count), *[0][: ndim(keys)])


def five_values(rng: Rng, keys: Any) -> tuple[Any, Any]:
    return keys, sample(rng, keys, 5)


def a_twentieth(rng: Rng, keys: Any) -> tuple[Any, Any]:
    return keys, sample(rng, keys, len(flat(keys)) // 20)


def repeats(rng: Rng, keys: Any) -> tuple[Any, Any]:
    """The keys drawn anew, and the distinct ones of a twentieth of those, each twice."""
    size = len(flat(keys))
    left = flat(keys) if getattr(keys, "ndim", 1) == 3 else sample(rng, keys, size)
    some = sample(rng, left, size // 20)
    firsts = np.flatnonzero(~pd.Series(flat(some)).duplicated())
    return left, some.take(rng.permutation(np.tile(firsts, 2)), *[0][: ndim(some)])


def unique(keys: Any, **options: bool) -> Any:
    return nt.unique(keys, axis=0, **options) if ndim(keys) else nt.unique(keys, **options)


def as_text(values: Any) -> Array:
    values = np.asarray(values)
    return flat(values) if values.dtype.kind in "biuf" else values.astype("S24")


def by_value(result: Any) -> list[Array]:
    values, counts = map(as_text, result)
    order = values.argsort()
    return [values[order], counts[order]]


def by_pair(result: Any) -> list[Array]:
    lefts, rights = (np.asarray(side, np.int64) for side in result)
    return [np.sort(lefts << 32 | rights)]


def each(result: Any) -> list[Array]:
    return [as_text(part) for part in (result if isinstance(result, tuple) else [result])]


def renumbered(result: Any) -> list[Array]:
    """The ids. The peers number a volume in the order of its memory, so ours are numbered anew."""
    ids = np.asarray(result[1])
    return [pd.factorize(flat(ids))[0] if ids.ndim > 1 else ids]


class Job(NamedTuple):
    title: str
    ours: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    """The first word of each name is its library's."""
    comparable: Callable[[Any], list[Array]] = each
    sides: Callable[[Rng, Any], tuple[Any, Any]] | None = None
    """What makes the two sides of a call from the keys, if it has two."""


MEMBERSHIP = {
    "numpy": np.isin,
    "numpy table": lookup_table,
    "pandas": lambda keys, values: pd.Series(keys, copy=False).isin(values),
    "polars": lambda keys, values: keys.is_in(values.implode()),
    "pyarrow": pc.is_in,
}


def isin(keys: Any, values: Any) -> Array:
    return nt.isin(keys, values, key_ndim=ndim(keys))


JOBS = {
    "sorted": Job(
        "Sorted unique",
        unique,
        {
            "numpy sort": sort_and_mask,
            "numpy bincount": lambda keys: (np.flatnonzero(np.bincount(keys)),),
            "pandas": lambda keys: (np.sort(pd.unique(keys)),),
            "polars": lambda keys: (keys.unique().sort(),),
            "pyarrow": arrow_sorted,
            "fastremap": lambda keys: (fastremap.unique(keys),),
        },
    ),
    "counts": Job(
        "With counts, unsorted",
        functools.partial(unique, return_counts=True, sorted=False),
        {
            "numpy sort": sort_and_count,
            "numpy bincount": bincount,
            "pandas": pandas_counts,
            "polars": lambda keys: tuple(keys.value_counts()),
            "pyarrow": lambda keys: tuple(keys.value_counts().flatten()),
            "fastremap": functools.partial(fastremap.unique, return_counts=True),
        },
        by_value,
    ),
    "inverse": Job(
        "Sorted, with the inverse",
        functools.partial(unique, return_inverse=True),
        {
            "numpy": functools.partial(np.unique, return_inverse=True),
            "numpy bincount": bincount_inverse,
            "pandas": lambda keys: pd.factorize(keys, sort=True)[::-1],
            "pyarrow": arrow_inverse,
            "fastremap": functools.partial(fastremap.unique, return_inverse=True),
        },
    ),
    "factorize": Job(
        "factorize",
        lambda keys: nt.factorize(keys, key_ndim=ndim(keys))[::-1],
        {
            "pandas": lambda keys: pd.factorize(keys)[::-1],
            "pyarrow": arrow_factorize,
            "fastremap": renumber,
        },
        renumbered,
    ),
    "isin-5": Job("isin of 5", isin, MEMBERSHIP | {"numpy ==": compare_each}, each, five_values),
    "isin-many": Job("isin of a twentieth", isin, MEMBERSHIP, each, a_twentieth),
    "join": Job(
        "join",
        lambda left, right: nt.join(left, right, key_ndim=ndim(left)),
        {"numpy": numpy_join, "pandas": pandas_join, "polars": polars_join, "pyarrow": arrow_join},
        by_pair,
        repeats,
    ),
}


def suits(peer: str, kind: str) -> bool:
    if peer in ("numpy bincount", "numpy table"):
        return kind in ("dense", "labels")
    return peer != "fastremap" or kind not in ("floats", "strings")


def call_of(peer: str, job: Job, batches: list[tuple[Any, ...]]) -> Callable[[], Any]:
    function, (hold, column) = job.peers[peer], LIBRARIES[peer.split()[0]]
    held = [tuple(map(hold, sides)) for sides in batches]
    if not ndim(like := batches[0][0]):
        return on_each(lambda sides: function(*sides), held)

    def on_rows(sides: tuple[Any, ...]) -> Any:
        result = function(*map(column, sides))
        has_values = job.sides is None and result[0] is not None
        return (unpacked(result[0], like), *result[1:]) if has_values else result

    return on_each(on_rows, held)


Cell = tuple[str, str, int]


def measure(cell: Cell, batches: list[Any], dropped: set[tuple[str, str, str]]) -> float:
    """How many times as fast as the fastest peer ndtable is. It adds to the `dropped` peers."""
    name, kind, size = cell
    job, rng = JOBS[name], np.random.default_rng(1)
    sides = [job.sides(rng, keys) if job.sides else (keys,) for keys in batches]
    ours = on_each(lambda sides: job.ours(*sides), sides)
    peers = [peer for peer in job.peers if suits(peer, kind) and (name, kind, peer) not in dropped]
    calls = {peer: call_of(peer, job, sides) for peer in peers}
    trials = {peer: seconds(call) for peer, call in calls.items()}
    if size < SIZES[-1]:  # where a first call may be much slower than the rest
        trials = {
            peer: min(trials[peer], seconds(call), seconds(call)) for peer, call in calls.items()
        }
    best = min(trials.values())
    if size >= SIZES[1]:
        dropped |= {(name, kind, peer) for peer in peers if trials[peer] > FAR_BEHIND * best}
    calls = {peer: call for peer, call in calls.items() if trials[peer] <= CONTENDER * best}

    expected = job.comparable(ours())
    for peer, call in calls.items():
        assert all(map(np.array_equal, job.comparable(call()), expected)), (cell, peer)
    rounds = min(max(round(SECONDS_IN_A_CELL / best / (len(calls) + 1)), 3), 15)
    times = in_turns({"ndtable": ours, **calls}, rounds)
    own, peer = times.pop("ndtable"), min(times, key=times.__getitem__)
    scale = 1e9 / sum(len(flat(keys)) for keys in batches)
    print(
        f"| {name} | {kind} | {size:,} | {times[peer] / own:.2f} | {own * scale:.2f} | "
        f"{peer} {times[peer] * scale:.2f} |",
        flush=True,
    )
    return times[peer] / own


def draw(ratios: dict[Cell, float], path: Path) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.colors import LogNorm

    figure, panels = plt.subplots(
        1, len(SIZES), figsize=(13, 4.2), sharey=True, layout="constrained"
    )
    for size, axes in zip(SIZES, panels, strict=True):
        cells = np.array([[ratios[job, kind, size] for kind in DATA] for job in JOBS])
        axes.imshow(cells, cmap="RdBu", norm=LogNorm(1 / 16, 16), aspect="auto")
        for (row, column), ratio in np.ndenumerate(cells):
            color = "white" if ratio > 5 else "black"
            axes.text(column, row, f"{ratio:.1f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(DATA)), list(DATA), rotation=45, ha="right")
        axes.set_yticks(range(len(JOBS)), [job.title for job in JOBS.values()])
        axes.set_title(f"{size:,} keys")
    figure.suptitle("Times as fast as the fastest of NumPy, pandas, polars, pyarrow and fastremap")
    figure.savefig(path, dpi=100)


def working_memory(kind: str, jobs: Sequence[str], size: int) -> dict[str, float]:
    """For each job, the peak beyond the inputs and the results, over the size of the inputs."""
    rng, shares = np.random.default_rng(0), {}
    keys = DATA[kind](rng, size)
    for name in jobs:
        job = JOBS[name]
        sides = job.sides(rng, keys) if job.sides else (keys,)
        release_recycled()
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before = status_bytes("VmRSS")
        result = job.ours(*sides)
        peak = status_bytes("VmHWM")
        results = sum(part.nbytes for part in (result if isinstance(result, tuple) else [result]))
        shares[name] = max(peak - before - results, 0) / sum(side.nbytes for side in sides)
        del result, sides
    return shares


def release_recycled() -> None:
    """A table that shrinks gives back the memory that ndtable keeps for its next results."""
    table = nt.Index.from_keys(np.arange(100_000))
    table.remove(np.arange(100_000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--sizes", nargs="+", type=int)
    parser.add_argument("--chart", type=Path, help="draw the whole grid into this file")
    parser.add_argument("--memory", action="store_true", help="measure working memory instead")
    options = parser.parse_args()
    if options.memory:
        for kind, size in itertools.product(options.data, options.sizes or [MEMORY_SIZE]):
            shares = in_new_process(working_memory, kind, options.jobs, size)
            job = max(shares, key=shares.__getitem__)
            report(
                f"Working memory for {size:,} keys, {kind}: most in {job}",
                shares[job],
                MEMORY_TARGET,
            )
        return
    print("| Job | Data | Keys | Ratio | ndtable, ns a key | Fastest peer |")
    print("|---|---|--:|--:|--:|---|")
    ratios, dropped = {}, set()
    for size, kind in itertools.product(options.sizes or SIZES, options.data):
        rng = np.random.default_rng(0)
        count = -(-KEYS_IN_A_TURN // size) if size > SIZES[0] else 30
        batches = [DATA[kind](rng, size) for _ in range(count)]
        for job in options.jobs:
            ratios[job, kind, size] = measure((job, kind, size), batches, dropped)
    for size in options.sizes or SIZES:
        worst = min(ratio for cell, ratio in ratios.items() if cell[2] == size)
        target = SMALL_TARGET if size <= SIZES[0] else WORST_TARGET
        report(f"The worst cell of {size:,} keys", worst, target, is_floor=True)
    mean = statistics.geometric_mean(ratios.values())
    report("The geometric mean", mean, MEAN_TARGET, is_floor=True)
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
