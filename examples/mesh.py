"""Weld the vertices of an STL mesh and find its edges, with ndtable and with NumPy.

    python examples/mesh.py [MESH.stl]

An STL file repeats each vertex in every triangle that has it, so the triangles do not know their
neighbours until equal vertices are merged. The file may be binary or ASCII. With none, a torus is
generated.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ndtable as nt

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]

HEADER_BYTES = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
VERTEX = re.compile(rb"^\s*vertex[ \t]+(\S+)[ \t]+(\S+)[ \t]+(\S+)", re.MULTILINE | re.IGNORECASE)


class Mesh(NamedTuple):
    vertices: Floats
    faces: Integers
    edges: Integers
    faces_per_edge: Integers


def weld(triangles: Floats, unique: Callable[..., Any]) -> Mesh:
    """`unique` is `np.unique` or `nt.unique`. A triangle with two equal corners is dropped."""
    vertices, ids = unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    a, b, c = ids.reshape(-1, 3).T
    faces = ids.reshape(-1, 3)[(a != b) & (b != c) & (c != a)]
    starts, ends = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    sides = np.column_stack([np.minimum(starts, ends), np.maximum(starts, ends)])
    return Mesh(vertices, faces, *unique(sides, axis=0, return_counts=True))


def generate_torus(rings: int = 500, segments: int = 200) -> Floats:
    """Its corners, of shape (triangles, 3, 3). As in real files, some zeros are `-0.0`."""
    around, across = np.meshgrid(
        np.linspace(0, 2 * np.pi, rings, endpoint=False),
        np.linspace(0, 2 * np.pi, segments, endpoint=False),
    )
    radius = 3 + np.cos(across)
    grid = np.stack([radius * np.cos(around), radius * np.sin(around), np.sin(across)], axis=-1)
    grid = grid.round(6).astype(np.float32)
    a, b, c, d = (np.roll(grid, shift, axis=(0, 1)) for shift in [(0, 0), (1, 0), (1, 1), (0, 1)])
    return np.stack([a, b, c, a + 0.0, c + 0.0, d + 0.0], axis=2).reshape(-1, 3, 3)


def read_stl(path: Path) -> Floats:
    data = path.read_bytes()
    count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    # The header of a binary file may begin with "solid" too, so its size decides.
    if 0 < count <= (len(data) - HEADER_BYTES) // FACET.itemsize:
        triangles = np.frombuffer(data, FACET, count, HEADER_BYTES)["corners"]
    else:
        corners = np.array(VERTEX.findall(data), np.float64)
        if len(corners) == 0 or len(corners) % 3 or b"endsolid" not in data.lower():
            raise ValueError("it has no triangles, or is cut short")
        triangles = corners.reshape(-1, 3, 3)
    if not np.isfinite(triangles).all():
        raise ValueError("a coordinate is NaN or infinite")
    return np.ascontiguousarray(triangles)


def timed_weld(triangles: Floats, unique: Callable[..., Any]) -> tuple[Mesh, float]:
    start = time.perf_counter()
    mesh = weld(triangles, unique)
    return mesh, 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description="Weld the vertices of an STL mesh.")
    parser.add_argument("mesh", nargs="?", type=Path, help="an STL file (default: generated)")
    args = parser.parse_args()
    try:
        triangles = read_stl(args.mesh) if args.mesh else generate_torus()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {args.mesh} as STL: {error}")

    mesh, ours = timed_weld(triangles, nt.unique)
    expected, theirs = timed_weld(triangles, np.unique)
    if not all(map(np.array_equal, mesh, expected)):
        sys.exit("The mesh differs from that of np.unique")
    vertices, faces, edges, faces_per_edge = mesh
    print(f"{len(triangles):,} triangles from {args.mesh or 'a generated torus'}")
    if len(faces) < len(triangles):
        print(f"Triangles dropped for having equal corners: {len(triangles) - len(faces):,}")
    print(f"{len(vertices):,} vertices and {len(edges):,} edges, the same as np.unique finds")
    print(f"Edges on a boundary: {np.count_nonzero(faces_per_edge == 1):,}")
    print(f"Edges of more than two faces: {np.count_nonzero(faces_per_edge > 2):,}")
    print(f"nt.unique {ours:8.1f} ms\nnp.unique {theirs:8.1f} ms")


if __name__ == "__main__":
    main()
