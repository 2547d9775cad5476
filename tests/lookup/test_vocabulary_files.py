import bz2
import gzip
import io
import json
import lzma
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ndtable as nt
from ndtable import lookup
from support.paths import ROOT

LINE, NUMBER = lookup.TextFileIndex.WHOLE_LINE, lookup.TextFileIndex.LINE_NUMBER
TOKENS, COLUMNS = ("str", LINE, "int64", NUMBER), ("str", 0, "int64", 1)
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize("start", [b"", BOM])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("final_newlines", [0, 1, 3])
def test_saved_another_way_it_is_the_same_table(read, start, newline, final_newlines):
    end = newline * final_newlines
    assert read(start + b"oak" + newline + b"elm" + end) == {"oak": 0, "elm": 1}
    assert read(start + b"5\toak" + newline + b"6\telm" + end, ("int8", 0, "str", 1)) == {
        5: "oak",
        6: "elm",
    }


def test_only_a_line_feed_ends_a_line_and_nothing_is_stripped(read):
    tokens = ["a", " ", "\u2028", "b", "\x85", "\f", "\0", " b\t", "\ufeffa", "x" * 200_000]
    assert read("\n".join(tokens).encode()) == {token: i for i, token in enumerate(tokens)}


@pytest.mark.parametrize("content", [b"", BOM, b"\n\r\n"])
def test_an_empty_file_is_an_empty_table(read, content):
    assert read(content) == {}


def test_blank_lines_are_skipped_where_line_numbers_are_not_used(read):
    assert read(b"\na\t1\n\r\nb\t2\nc\t3\n", COLUMNS, vocab_size=2) == {"a": 1, "b": 2}


def test_reading_stops_at_vocab_size(read):
    assert read(b"a\nb\n\n\xff\na\n", vocab_size=2) == {"a": 0, "b": 1}
    with pytest.raises(nt.InvalidArgumentError, match="only 2 entries, but vocab_size is 3"):
        read(b"a\nb\n\n", vocab_size=3)


def test_bytes_need_not_be_utf8(read):
    assert read(b"caf\xe9\n", ("bytes", LINE, "int64", NUMBER)) == {b"caf\xe9": 0}


@pytest.mark.parametrize(
    ("dtype", "field", "number"),
    [
        ("uint64", b"18446744073709551615", 2**64 - 1),
        ("int8", b" +12 ", 12),
        ("float16", b"1e5", np.inf),
        ("bfloat16", b"-1.5", -1.5),
        ("float32", b"-1e60", -np.inf),
    ],
)
def test_numbers(read, dtype, field, number):
    assert read(b"k," + field, ("str", 0, dtype, 1), delimiter=",") == {"k": number}


def test_the_offset_moves_integer_values_only(read):
    assert read(b"1\t2\n", ("int32", 0, "int64", 1), value_index_offset=10) == {1: 12}
    assert read(b"1\t2\n", ("int64", NUMBER, "float32", 1), value_index_offset=10) == {0: 2}
    with pytest.raises(nt.InvalidArgumentError, match="line 1"):
        read(b"a\t120\n", ("str", 0, "int8", 1), value_index_offset=10)


@pytest.mark.parametrize(
    ("content", "layout", "line", "cause"),
    [
        (b"a\ncaf\xe9\n", TOKENS, 2, "not valid UTF-8"),
        ("a\nb\n".encode("utf-16"), TOKENS, 1, "UTF-16"),
        ("\ufeffa\n".encode("utf-16-be"), ("bytes", LINE, "int64", NUMBER), 1, "UTF-16"),
        (b"a\rb\r", TOKENS, 1, "CR alone"),
        (b"a\n\n\nb\n", TOKENS, 2, "blank line"),
        (b"a\t1\n\nb 2\n", COLUMNS, 3, "expected 2 columns"),
        (b"token\tid\n", COLUMNS, 1, '"id" is not a valid int64'),
        (b"a\t1\nb\t-1\n", ("str", 0, "uint8", 1), 2, '"-1" is not a valid uint8'),
    ],
)
def test_errors_give_file_line_and_cause(read, content, layout, line, cause):
    with pytest.raises(nt.InvalidArgumentError, match=rf"vocab\.txt, line {line}: .*{cause}"):
        read(content, layout)


def test_a_repeated_token_names_both_lines(read):
    with pytest.raises(nt.FailedPreconditionError, match=r"'a'.*txt, line 1 .*txt, line 3"):
        read(b"a\nb\na\n")


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "é"},
        {"delimiter": None},
        {"vocab_size": -1},
        {"vocab_size": 1.5},
        {"skip_lines": -1},
        {"skip_lines": [0]},
        {"quoted": "no"},
        {"quoted": True, "delimiter": '"'},
        {"ragged": None},
    ],
)
def test_bad_options(read, options):
    with pytest.raises(nt.InvalidArgumentError, match=next(iter(options))):
        read(b"a\n", **options)


def test_a_missing_file_or_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        lookup.StaticHashTable(lookup.TextFileInitializer(tmp_path / "absent", *TOKENS), 0)
    with pytest.raises(IsADirectoryError):
        lookup.StaticHashTable(lookup.TextFileInitializer(tmp_path, *TOKENS), 0)


IN_THE_C_LOCALE = r"""
import os
import ndtable as nt

token = "\u017c\u00f3\u0142w"
init = nt.lookup.TextFileInitializer("vocab.txt", "str", -2, "int64", -1)
table = nt.lookup.StaticVocabularyTable(init, 1)
with open("vocab.txt", "w") as file:
    file.write("other")
table.save("saved")
os.remove("vocab.txt")
print(table[token], nt.load("saved")[token])
"""


def test_the_locale_and_the_fate_of_the_file_do_not_matter(tmp_path):
    (tmp_path / "vocab.txt").write_bytes("a\nżółw\n".encode())
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", IN_THE_C_LOCALE]
    output = subprocess.check_output(command, cwd=tmp_path, env=env, timeout=60)
    assert output == f"1 1{os.linesep}".encode()


@pytest.mark.heavy
def test_multilingual_bert():
    from huggingface_hub import hf_hub_download

    model = "google-bert/bert-base-multilingual-cased"
    tokenizer = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())
    ids = tokenizer["model"]["vocab"]
    init = lookup.TextFileInitializer(hf_hub_download(model, "vocab.txt"), *TOKENS)
    table = lookup.StaticHashTable(init, -1)
    assert table.size() == len(ids) == 119_547
    assert table.lookup(list(ids)).tolist() == list(ids.values())


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("vocab.txt", content)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["str", "bytes"])
@pytest.mark.parametrize(
    ("kind", "pack"),
    [("gzip", gzip.compress), ("bzip2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_a_compressed_file_is_named(read, kind, pack, dtype):
    with pytest.raises(nt.InvalidArgumentError, match=f"line 1: .* {kind} .*unpack"):
        read(pack(b"oak\nelm\n"), (dtype, LINE, "int64", NUMBER))


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
@pytest.mark.parametrize("blank", [" ", "   ", "  \r"])
def test_a_line_of_spaces_among_columns_is_blank(read, delimiter, blank):
    content = f"{blank}\na{delimiter}1\n{blank}\nb{delimiter}2\n{blank}".encode()
    assert read(content, COLUMNS, delimiter=delimiter) == {"a": 1, "b": 2}
    assert read(content, ("str", 0, "str", 1), delimiter=delimiter) == {"a": "1", "b": "2"}


def test_white_space_is_an_entry_wherever_it_can_be_one(read):
    assert read(b" \t1\n\t\n", COLUMNS) == {" ": 1}
    assert read(b" \t \n", ("str", 0, "str", 1)) == {" ": " "}
    assert read(b"a\n \n", ("str", 0, "int64", NUMBER)) == {"a": 0, " ": 1}
    assert read(b"a b\n \n", ("str", 1, "int64", NUMBER), delimiter=" ") == {"b": 0, "": 1}
    table = read(b"a\t9\n \nb\t8\n", ("str", 0, "int64", NUMBER), ragged=True)
    assert table == {"a": 0, " ": 1, "b": 2}


@pytest.mark.parametrize("content", [b"\n[UNK]\noak\n", b"oak\nelm\noak\n"])
def test_blank_or_repeated_lines_point_to_the_recipe(read, content):
    with pytest.raises(nt.Error) as caught:
        read(content)
    heading, page = re.search(r'see "(.*)" in the manual, (.*)', str(caught.value)).groups()
    assert f"# {heading}\n" in (ROOT / page).read_text(encoding="utf-8")


def test_the_recipe_is_only_for_line_numbers(read):
    with pytest.raises(nt.FailedPreconditionError, match=r"line 2$"):
        read(b"oak\t1\noak\t2\n", COLUMNS)
