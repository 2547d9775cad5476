"""The examples, run as a user runs them: on their defaults, on a good file and on wrong ones."""

import asyncio
import itertools
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from aiohttp.test_utils import TestClient, TestServer

import ndtable as nt
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def launch(example, *arguments):
    command = [sys.executable, "-X", "utf8", EXAMPLES / f"{example}.py", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)


def output_of(example, *arguments):
    result = launch(example, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def complaint_of(example, *arguments):
    result = launch(example, *arguments)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def numbers(pattern, text):
    return [float(match.replace(",", "")) for match in re.findall(pattern, text)]


def write_as_windows_does(name, lines):
    """With a byte order mark, CRLF and blank lines."""
    Path(name).write_text("\n\n".join(lines) + "\n\n", encoding="utf-8-sig", newline="\r\n")


def test_word_counts_reads_the_standard_library():
    output = output_of("word_counts")
    assert numbers(r"([\d,]+) words", output)[0] > 100_000
    assert re.search(r"[\d,]+  self\n", output)
    assert "The counts equal those of collections.Counter" in output
    assert len(numbers(r"([\d.]+) ms", output)) == 2


def test_word_counts_reads_given_files():
    write_as_windows_does("one.txt", ["Été, the cat", "the hat"])
    Path("two files.txt").write_text("The été", encoding="utf-8")
    output = output_of("word_counts", "one.txt", "two files.txt")
    assert "7 words, 4 distinct, in 2 files" in output
    top = re.findall(r"^ +(\d+)  (\w+)$", output, re.MULTILINE)
    assert top == [("3", "the"), ("2", "été"), ("1", "cat"), ("1", "hat")]


def counts_of(*arguments):
    top = re.findall(r"^ +(\d+)  (\S+)$", output_of("word_counts", *arguments), re.MULTILINE)
    return {word: int(count) for count, word in top}


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("re\u0301sume\u0301s R\u00c9SUM\u00c9S", {"r\u00e9sum\u00e9s": 2}),
        ("हिन्दी भाषा। हिन्दी", {"हिन्दी": 2, "भाषा": 1}),
        ("தமிழ், كَتَبَ", {"தமிழ்": 1, "كَتَبَ": 1}),
        ("می\u200cروم hy\u00adphen \u2764\ufe0f", {"می\u200cروم": 1, "hyphen": 1}),
    ],
    ids=["accents", "Hindi", "Tamil and Arabic", "invisible characters"],
)
def test_word_counts_keeps_words_whole(text, counts):
    Path("words.txt").write_text(text, encoding="utf-8")
    assert counts_of("words.txt") == counts


def test_word_counts_escapes_what_its_output_cannot_hold(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    Path("words.txt").write_text("żar", encoding="utf-8")
    assert counts_of("words.txt") == {"\\u017car": 1}


@pytest.mark.parametrize("encoding", ["latin-1", "cp850", "utf-16", "utf-16-le"])
def test_word_counts_reads_another_encoding_only_by_name(encoding):
    Path("words.txt").write_text("naïve señor naïve", encoding=encoding)
    assert re.search("not UTF-8 .*--encoding", complaint_of("word_counts", "words.txt"))
    assert counts_of("--encoding", encoding, "words.txt") == {"naïve": 2, "señor": 1}
    assert "unknown encoding" in complaint_of("word_counts", "--encoding=oak", "words.txt")


@pytest.mark.parametrize(
    ("example", "content", "message"),
    [
        ("word_counts", None, "Cannot read wrong"),
        ("word_counts", b"", "no words"),
        ("word_counts", PNG_START, "not UTF-8 text"),
        ("shared_vocabulary", None, "Cannot read wrong"),
        ("shared_vocabulary", b"", "a word and its numbers"),
        ("shared_vocabulary", b"oak 1 2\nelm 3\n", "row 2"),
        ("shared_vocabulary", PNG_START, "utf-8"),
        pytest.param("voxels", None, "Cannot read wrong", marks=pytest.mark.heavy),
        pytest.param("voxels", b"", "three columns", marks=pytest.mark.heavy),
        pytest.param("voxels", b"only some words\n", "three numbers", marks=pytest.mark.heavy),
        pytest.param("click_model", b"user,site\n", "Parquet", marks=pytest.mark.heavy),
    ],
)
def test_a_wrong_file_gets_a_plain_message(example, content, message):
    if content is not None:
        Path("wrong").write_bytes(content)
    assert message in complaint_of(example, "wrong")


def test_shared_vocabulary_keeps_mapped_vectors_out_of_private_memory():
    output = output_of("shared_vocabulary", "--workers", "2")
    assert "200,000 words with vectors of 64, from a generated vocabulary" in output
    assert "Every worker got the same vectors" in output
    if sys.platform == "linux":
        mapped = numbers(r"mapped table .* (\S+) MB", output)
        pickled = numbers(r"pickled dict .* (\S+) MB", output)
        assert len(mapped) == len(pickled) == 2
        assert max(mapped) < 10 < 50 < min(pickled)


@pytest.mark.parametrize("header", [[], ["4 2"]], ids=["glove", "word2vec"])
def test_shared_vocabulary_reads_a_given_file(header):
    lines = ["oak 1 2 ", "# 3 4", '" 5 6e-1', "a\N{NO-BREAK SPACE}b 7 8"]
    write_as_windows_does("vectors.txt", header + lines)
    output = output_of("shared_vocabulary", "vectors.txt", "--workers", "1")
    assert "4 words with vectors of 2, from vectors.txt" in output
    assert "Every worker got the same vectors" in output


@pytest.mark.parametrize(
    "tokens",
    [[b". . .", b"at name@example.com"], [b"route 66", b"route 1"], [b"caf\xc3", b"caf\xc4"]],
    ids=["spaces", "a space and a number", "cut characters"],
)
def test_shared_vocabulary_keeps_odd_tokens_apart(tokens):
    tokens = [tokens[0], b"oak", b"elm", b"caf", tokens[1]]
    Path("vectors.txt").write_bytes(b"".join(token + b" 1 2\n" for token in tokens))
    output = output_of("shared_vocabulary", "vectors.txt", "--workers", "1")
    assert "5 words with vectors of 2, from vectors.txt" in output
    assert "Every worker got the same vectors" in output


def test_serving_answers_over_http_with_one_version_of_a_live_trainer():
    output = output_of("serving", "--seconds", "2", "--interval", "0.005")
    assert "http://127.0.0.1:" in output
    assert numbers(r"saw (\d+) of the trainer's", output)[0] > 1
    assert len(numbers(r"(?:Latency|Staleness): median ([\d.]+) ms", output)) == 2
    assert "Every answer is what the trainer gave at its version" in output
    assert "--interval" in complaint_of("serving", "--interval", "0")


def test_serving_refuses_a_bad_request_and_gets_past_a_damaged_file(tmp_path, caplog):
    example = runpy.run_path(EXAMPLES / "serving.py")
    versions = example["train"](tmp_path, 0, batch := {"user": [1], "item": [2], "history": [[3]]})
    next(versions)
    (tmp_path / "000000001.delta").write_bytes(b"damaged")

    async def ask():
        server = TestServer(example["application"](tmp_path), host="127.0.0.1")
        async with TestClient(server) as client:
            for body in ["{", "null", "[1]", '{"user": [1]}', json.dumps(batch | {"item": ["a"]})]:
                response = await client.post("/score", data=body)
                assert response.status == 400 and (await response.json())["error"]
            while "Still serving version 0" not in caplog.text:
                await asyncio.sleep(0.01)
            next(versions)  # which replaces the damaged file
            while (await (await client.post("/score", json=batch)).json())["version"] != 1:
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(ask(), 60))


def test_serving_trains_on_while_a_server_maps_an_old_file(tmp_path):
    example = runpy.run_path(EXAMPLES / "serving.py")
    versions = example["train"](tmp_path, 0, {"user": [1], "item": [2], "history": [[3]]})
    next(versions)
    replica, kept = nt.Replica(tmp_path / "000000000.full"), 2 * example["FILES_IN_A_CHAIN"]
    for _ in range(kept):
        next(versions)
    del replica
    next(versions)
    assert len(list(tmp_path.iterdir())) == kept


@pytest.mark.heavy
def test_voxels_draws_a_generated_cloud():
    output = output_of("voxels")
    assert "200,000 points from a generated knot" in output
    assert 1000 < numbers(r"([\d,]+) voxels", output)[0] < 20_000
    assert Path("voxels.png").read_bytes().startswith(PNG_START)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["cube.csv", "cube.xyz", "cube.npy"])
def test_voxels_counts_the_neighbours_in_a_given_cube(name):
    points = list(itertools.product([-0.75, -0.25, 0.25, 0.75, 1.25, 1.75], repeat=3))
    if name.endswith(".npy"):
        np.save(name, points)
    else:
        between = "," if name.endswith(".csv") else " "
        write_as_windows_does(name, [between.join(map(str, row)) for row in ["xyz", *points]])
    output = output_of("voxels", name, "--size", "1", "--picture", "cube.png")
    assert "216 points" in output
    assert "27 voxels" in output
    corners, edges, faces, centre = 8 * 7, 12 * 11, 6 * 17, 26
    assert f"{(corners + edges + faces + centre) / 27:.2f} on average, 26 at most" in output
    assert Path("cube.png").read_bytes().startswith(PNG_START)


@pytest.mark.heavy
def test_click_model_beats_the_hashing_trick_within_its_rows_and_resumes_exactly():
    import torch

    output = output_of("click_model", "--checkpoint", "whole.pt")
    assert "500,000 rows from a generated log" in output
    assert numbers(r"log loss (\S+),", output)[-1] < numbers(r"hashed (\S+);", output)[-1] - 0.01
    assert 9000 < max(numbers(r"([\d,]+) (?:ids|items)", output)) <= 10_000
    assert Path("click_model.png").read_bytes().startswith(PNG_START)

    output_of("click_model", "--checkpoint", "parts.pt", "--batches", "333")
    assert "Resuming after batch 333" in output_of("click_model", "--checkpoint", "parts.pt")
    assert torch.load("parts.pt")["losses"] == torch.load("whole.pt")["losses"]
    assert "another run" in complaint_of("click_model", "--checkpoint", "parts.pt", "--rows", "9")


@pytest.mark.heavy
def test_click_model_reads_a_given_log_with_nulls():
    log = {
        "visitor": pa.array(["a", "b", None] * 40_000).dictionary_encode(),
        "seen": pa.array([[7, None], [], None, [7, 8]] * 30_000, pa.large_list(pa.uint16())),
        "hit": [1, 0, 0, 1] * 30_000,
    }
    pq.write_table(pa.table(log), "log.parquet", row_group_size=7000)
    columns = ["--id", "visitor", "--list", "seen", "--label", "hit"]
    output = output_of("click_model", "log.parquet", *columns)
    assert "Batch   118: log loss 0.0" in output and "2 ids and 2 items" in output


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "no column 'clicked'"),
        ({"clicked": [2]}, "must be 0 or 1"),
        ({"clicked": [1], "user": [0.5]}, "ids must be integers or strings"),
        ({"clicked": [1], "tags": ["a"]}, "--list takes a column of lists"),
    ],
)
def test_click_model_says_which_column_is_wrong(change, message):
    pq.write_table(pa.table({"user": [1], "tags": [["a"]]} | change), "log.parquet")
    assert message in complaint_of("click_model", "log.parquet")
