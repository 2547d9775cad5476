"""Quotes, ragged lines and headers in vocabulary files."""

import csv
import io
import pickle

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ndtable as nt
from ndtable import lookup

NUMBER = lookup.TextFileIndex.LINE_NUMBER
NUMBERED, COLUMNS = ("str", 0, "int64", NUMBER), ("str", 0, "int64", 1)
PAIRS, COUNT_FIRST = ("str", 0, "str", 1), ("str", 1, "int64", 0)


def refused(pattern):
    return pytest.raises(nt.InvalidArgumentError, match=rf"vocab\.txt, line {pattern}")


@pytest.mark.parametrize(
    ("content", "layout", "line", "as_csv"),
    [
        (b'"elm, red",1\n', NUMBERED, 1, {"elm, red": 0}),
        (b'oak,0\n"elm, red",1\n', COLUMNS, 2, {"oak": 0, "elm, red": 1}),
        (b'\xef\xbb\xbf"oak",0\r\n', COLUMNS, 1, {"oak": 0}),
        (b'oak,"1"\n', COLUMNS, 1, {"oak": 1}),
        (b'"5""",1\n"",2\n', COLUMNS, 1, {'5"': 1, "": 2}),
        (b'1, "elm, red" \n', COUNT_FIRST, 1, {"elm, red": 1}),
        (b'"a,b",oak,elm\n', ("bytes", 1, "str", 2), 1, {b"oak": "elm"}),
        (b'"7",1\n', ("int64", 0, "float32", 1), 1, {7: 1}),
        (b'a,b\nc,"d\r\n\r\ne,f"\n', PAIRS, 2, {"a": "b", "c": "d\r\n\r\ne,f"}),
        (b'oak,1,"see\nelm,2,too"\n', COLUMNS, 1, {"oak": 1}),
        (b'",a\nb",c\n', PAIRS, 1, {",a\nb": "c"}),
        (b'"oak\nelm"\nash\n', NUMBERED, 1, {"oak\nelm": 0, "ash": 1}),
    ],
)
def test_quotes_that_could_change_an_entry_need_a_choice(read, content, layout, line, as_csv):
    for options in ({}, {"ragged": True}):
        with refused(f"{line}: .*quoted=True.*quoted=False"):
            read(content, layout, delimiter=",", **options)
    assert read(content, layout, delimiter=",", quoted=True) == as_csv


def test_a_vocabulary_table_refuses_them_too(tmp_path):
    (path := tmp_path / "vocab.txt").write_bytes(b'"elm\tred"\t1\n')
    with refused("1: .*quoted="):
        lookup.StaticVocabularyTable(lookup.TextFileInitializer(path, *NUMBERED), 1)


def test_vocab_size_does_not_hide_the_end_of_a_quote(read):
    with refused("1: .*quoted="):
        read(b'1\t"elm\nred"\n', COUNT_FIRST, vocab_size=1)
    assert read(b'1\t"elm\nred\n', COUNT_FIRST, vocab_size=1) == {'"elm': 1}


@pytest.mark.parametrize("content", [b'"say \\"hi\\", then",1\n', b'"\n",1\n', b'"a\nb",1\n'])
def test_other_errors_that_quotes_cause_name_the_option(read, content):
    with refused("1: .*quoted=True"):
        read(content, COLUMNS, delimiter=",")


def test_unquoted_reading_keeps_quotes_as_text(read):
    table = read(b'"oak",1\n"elm, red",2\n', NUMBERED, delimiter=",", quoted=False, ragged=True)
    assert table == {'"oak"': 0, '"elm': 1}


def test_quotes_that_change_no_entry_need_no_choice(read):
    assert read(b'"\t1\t\n"the\t2\t\n5"\t3\t"x"\n', COLUMNS) == {'"': 1, '"the': 2, '5"': 3}
    tokens = ['"', *map(str, range(100)), '##"']
    assert list(read("\n".join(tokens).encode(), NUMBERED)) == tokens
    assert read(b'oak,1,"a, b"\nelm,2,c\n', COLUMNS, delimiter=",") == {"oak": 1, "elm": 2}
    assert read(b'"x"\toak\t1\n', ("str", 1, "int64", 2)) == {"oak": 1}
    assert read(b'"oak"1\n', ("str", 1, "int64", 2), delimiter='"') == {"oak": 1}


@pytest.mark.parametrize("quoted", [None, False, True])
def test_a_whole_line_has_no_columns(read, quoted):
    assert read(b'"oak"\na\tb\n"\n', quoted=quoted) == {'"oak"': 0, "a\tb": 1, '"': 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'a\t1\n"b\t2\nc\t3\n', "never closed"), (b'a\t1\n"b"c\t2\n', "after its closing quote")],
)
def test_malformed_csv_loses_no_entries(read, content, cause):
    with refused(f"2: .*{cause}.*quoted=False"):
        read(content, COLUMNS, quoted=True)


FIELDS = st.text('a é",\t\n', max_size=5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.dictionaries(FIELDS.map("k{}".format) | FIELDS.filter(str.strip), FIELDS, max_size=4),
    st.sampled_from(",\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_right_or_refused(read, entries, delimiter, quoting):
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        entries.items()
    )
    content = file.getvalue().encode()
    assert read(content, PAIRS, delimiter=delimiter, quoted=True) == entries
    try:
        assert read(content, PAIRS, delimiter=delimiter) == entries
    except nt.InvalidArgumentError as error:
        assert "quoted=True" in str(error)


@pytest.mark.parametrize(
    ("content", "layout", "options", "cut"),
    [
        (b"9 oak\n4 red maple\n", COUNT_FIRST, {}, {"oak": 9, "red": 4}),
        (b"4 red maple\n9 oak\n", COUNT_FIRST, {"quoted": False}, {"oak": 9, "red": 4}),
        (b'9 "a b"\n4 red maple\n', COUNT_FIRST, {"quoted": True}, {"a b": 9, "red": 4}),
        (b"oak 9\nroute 66 4\n", ("bytes", 0, "int8", 1), {}, {b"oak": 9, b"route": 66}),
        (b"oak\nred maple\n", NUMBERED, {}, {"oak": 0, "red": 1}),
    ],
)
def test_ragged_lines_need_a_choice(read, content, layout, options, cut):
    with refused("2: .* on line 1.*ragged=True"):
        read(content, layout, delimiter=" ", **options)
    assert read(content, layout, delimiter=" ", ragged=True, **options) == cut


def test_a_ragged_line_must_still_have_the_used_columns(read):
    with refused("2: expected 2 columns"):
        read(b"a\tb\nc\n", PAIRS, ragged=True)


def test_the_empty_rows_of_a_spreadsheet_are_blank_if_they_cannot_be_entries(read):
    assert read(b"a,1,x\n,,\nb,2,y\n, ,\n", COLUMNS, delimiter=",") == {"a": 1, "b": 2}
    assert read(b"a,1\n,\n", PAIRS, delimiter=",") == {"a": "1", "": ""}


def test_line_numbers_count_from_after_skipped_lines(read):
    content = b'\xef\xbb\xbf"Caf\xe9\n\noak\nelm\nash\n'
    assert read(content, skip_lines=2, vocab_size=2) == {"oak": 0, "elm": 1}
    assert read(content, NUMBERED, skip_lines=3, quoted=True) == {"elm": 0, "ash": 1}
    assert read(content, skip_lines=2**63 - 1) == {}


def test_errors_count_the_skipped_lines(read):
    with refused("3: a blank line"):
        read(b"title\noak\n\nelm\n", skip_lines=1)
    with refused("1: .*UTF-16"):
        read("title\noak\n".encode("utf-16"), skip_lines=1)
    with pytest.raises(nt.FailedPreconditionError, match=r"line 2 .*line 4"):
        read(b'title\n"a\nb"\n"a\nb"\n', NUMBERED, skip_lines=1, quoted=True)


def test_a_header_that_is_refused_names_the_option(read):
    content = b"Trees\n\ntoken\tid\noak\t5\n"
    with refused("1: .*skip_lines=1"):
        read(content, COLUMNS)
    with refused("3: .*skip_lines=3"):
        read(content, COLUMNS, skip_lines=1)
    assert read(content, COLUMNS, skip_lines=3) == {"oak": 5}


def test_a_pickle_keeps_the_options(tmp_path):
    (path := tmp_path / "vocab.txt").write_bytes(b'title\n"oak"\t1\nelm\n')
    init = lookup.TextFileInitializer(path, *NUMBERED, skip_lines=1, quoted=True, ragged=True)
    table = lookup.StaticHashTable(pickle.loads(pickle.dumps(init)), -1)
    assert table[["oak", "elm"]].tolist() == [0, 1]
