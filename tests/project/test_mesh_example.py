"""`examples/mesh.py`, on its default, on both kinds of STL file and on wrong ones."""

import struct
import subprocess
import sys

import pytest

from support.paths import ROOT

ORIGIN, X, Y, Z = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.5)
TETRAHEDRON = [(ORIGIN, Y, X), ((-0.0, 0.0, -0.0), X, Z), (ORIGIN, Z, Y), (X, Y, Z)]


def run(*arguments):
    command = [sys.executable, ROOT / "examples" / "mesh.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def binary(triangles):
    facets = [struct.pack("<12fH", *ORIGIN, *a, *b, *c, 0) for a, b, c in triangles]
    return b"solid, but binary".ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


def text(triangles):
    lines = ["solid vertex 1 2 3"]
    for corners in triangles:
        vertices = ["\t\tvertex {:e}  {} {}".format(*corner) for corner in corners]
        lines += ["facet normal 0 0 0", "\touter loop", *vertices, "\tendloop", "endfacet"]
    return "\r\n".join([*lines, "endsolid"]).encode()


def test_the_generated_torus_is_closed():
    output = run().stdout
    assert "200,000 triangles from a generated torus" in output
    assert "100,000 vertices and 300,000 edges" in output
    assert "Edges on a boundary: 0\nEdges of more than two faces: 0" in output


@pytest.mark.parametrize("write", [binary, text])
def test_a_given_mesh_with_a_hole_and_a_collapsed_triangle(write, tmp_path):
    (path := tmp_path / "mesh.stl").write_bytes(write([*TETRAHEDRON[:3], (X, X, Y)]))
    output = run(path).stdout
    assert "Triangles dropped for having equal corners: 1" in output
    assert "4 vertices and 6 edges" in output
    assert "Edges on a boundary: 3" in output


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"",
        binary(TETRAHEDRON)[:-60],
        text(TETRAHEDRON)[:-30],
        text(TETRAHEDRON).replace(b"1.5", b"one"),
        binary([(X, Y, (float("nan"), 0, 0))]),
    ],
    ids=["missing", "empty", "cut binary", "cut text", "no number", "NaN"],
)
def test_a_wrong_file_is_named(data, tmp_path):
    path = tmp_path / "mesh.stl"
    if data is not None:
        path.write_bytes(data)
    result = run(path)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Cannot read {path} as STL: ")
