"""Thin a point cloud to one point a voxel, count each voxel's neighbours, and draw the result.

    python examples/voxels.py [POINTS] [--size EDGE] [--picture voxels.png]

POINTS is a .npy matrix, a .csv file or text with spaces, whose first columns are x, y and z.
With no file it generates a knot. Needs matplotlib.
"""

import argparse
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import ndtable as nt

Points = NDArray[np.float64]
Integers = NDArray[np.int64]

OFFSETS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])


def down_sample(points: Points, cells: Integers) -> tuple[nt.HashTable, Integers, Points]:
    """A table of the occupied voxels, their coordinates, and the mean of each one's points."""
    table = nt.HashTable("int64", "float64", key_shape=(3,), value_shape=(4,))
    table.accumulate(cells, np.column_stack([points, np.ones(len(points))]))  # x, y, z, count
    voxels, sums = table.export()
    return table, voxels, sums[:, :3] / sums[:, 3:]


def count_neighbours(table: nt.HashTable, voxels: Integers) -> Integers:
    around = voxels[:, None] + OFFSETS  # [n, 26, 3]: a batch of [n, 26] keys
    return np.count_nonzero(table.contains(around), axis=1)


def agrees_with_numpy(points: Points, cells: Integers, voxels: Integers, means: Points) -> bool:
    unique, inverse, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    sums = np.column_stack([np.bincount(inverse.ravel(), column) for column in points.T])
    order = np.lexsort(voxels.T[::-1])
    same_voxels = np.array_equal(voxels[order], unique)
    return same_voxels and np.allclose(means[order], sums / counts[:, None])


def generate_points(count: int = 200_000) -> Points:
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2 * np.pi, count)
    knot = [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)]
    return np.column_stack(knot) + rng.normal(scale=0.1, size=(count, 3))


def read_points(path: Path) -> Points:
    if path.suffix.lower() == ".npy":
        rows = np.asarray(np.lib.format.open_memmap(path, "r"), np.float64)
    else:
        delimiter = "," if path.suffix.lower() == ".csv" else None
        with warnings.catch_warnings(action="ignore"):  # an empty file is reported below
            rows = np.genfromtxt(path, delimiter=delimiter, encoding="utf-8-sig", ndmin=2)
    if rows.ndim != 2 or rows.shape[1] < 3:
        raise ValueError("it must have three columns or more")
    points = rows[np.isfinite(rows[:, :3]).all(axis=1), :3]  # a header reads as NaN
    if len(points) == 0:
        raise ValueError("no row starts with three numbers")
    if len(points) < len(rows):
        print(f"Rows skipped for want of three finite numbers: {len(rows) - len(points):,}")
    return points


def draw(points: Points, means: Points, neighbours: Integers, path: Path) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    before, after = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
    shown = points[:: max(len(points) // 50_000, 1)]
    before.scatter(*shown.T, s=1, c="dimgray", linewidths=0)
    dots = after.scatter(*means.T, s=6, c=neighbours, vmin=0, vmax=26, linewidths=0)
    figure.colorbar(dots, label="occupied neighbours", shrink=0.7)
    for axes, title in (before, f"{len(points):,} points"), (after, f"{len(means):,} voxels"):
        axes.set(title=title, aspect="equal", xlabel="x", ylabel="y")
        axes.locator_params(nbins=4)
        axes.view_init(elev=50)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description="Down-sample a point cloud.")
    parser.add_argument("points", nargs="?", type=Path, help="a point cloud (default: generated)")
    parser.add_argument("--size", type=float, help="a voxel's edge (default: the extent / 50)")
    parser.add_argument("--picture", type=Path, default="voxels.png", help="default: voxels.png")
    args = parser.parse_args()
    try:
        points = read_points(args.points) if args.points else generate_points()
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).splitlines()[:2])  # NumPy lists every bad line
        sys.exit(f"Cannot read {args.points} as points: {reason}")
    size = (np.ptp(points, axis=0).max() / 50 or 1.0) if args.size is None else args.size
    if not size > np.abs(points).max() / 2**62:
        parser.error("--size must be positive, and large enough for voxels to fit int64")

    cells = np.floor(points / size).astype(np.int64)
    table, voxels, means = down_sample(points, cells)
    neighbours = count_neighbours(table, voxels)
    if not agrees_with_numpy(points, cells, voxels, means):
        sys.exit("The voxels differ from those of np.unique")
    print(f"{len(points):,} points from {args.points or 'a generated knot'}")
    print(f"{len(voxels):,} voxels of edge {size:.3g}, the same as np.unique finds")
    print(f"Neighbours: {neighbours.mean():.2f} on average, {neighbours.max()} at most")
    try:
        draw(points, means, neighbours, args.picture)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot draw {args.picture}: {error}")
    print(f"Drew {args.picture}")


if __name__ == "__main__":
    main()
