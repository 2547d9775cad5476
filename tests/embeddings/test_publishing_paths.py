"""`publish` to a path that is taken."""

import os

import pytest

import ndtable as nt
from support.systems import replaces_a_mapped_file


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_of(dtype="int64", key=7):
    table = nt.EmbeddingTable(dtype, 1)
    table[key] = [1]
    return table


@replaces_a_mapped_file
@pytest.mark.parametrize(("dtype", "old", "new"), [("int64", 7, 9), ("str", "oak", "elm")])
def test_publishing_twice_to_one_path_gives_full_files(dtype, old, new):
    table = table_of(dtype, old)
    table.publish("latest")
    follower = nt.Replica("latest")
    for number in (2, 3):
        table[new] = [number]
        assert table.publish("latest") == 0
        follower.apply("latest")
        for replica in (follower, nt.Replica("latest")):
            assert replica[[old, new]].tolist() == [[1], [number]]
    assert table.publish("delta") == 1
    follower.apply("delta")


@pytest.mark.parametrize(
    "make_alias",
    [pytest.param(os.symlink, marks=pytest.mark.posix), os.link, os.rename],
    ids=lambda call: call.__name__,
)
def test_another_name_of_the_full_file(make_alias):
    table = table_of()
    table.publish("full")
    table.publish("delta")
    make_alias("full", "alias")
    assert table.publish("alias") == 0
    assert nt.Replica("alias")[7] == 1


@pytest.mark.posix
def test_another_spelling_of_the_full_file(tmp_path, monkeypatch):
    table = table_of()
    table.publish("full")
    os.mkdir("inner")
    os.symlink(tmp_path, "inner/link")
    monkeypatch.chdir("inner")
    for path in (tmp_path / "full", "../full", "./link/inner/../full", b"link/full"):
        assert table.publish(path) == 0
    assert nt.Replica(tmp_path / "full")[7] == 1


def test_a_delta_never_replaces_one_that_it_follows():
    table = table_of()
    assert [table.publish(name) for name in ("0", "1", "2", "1")] == [0, 1, 2, 0]


def test_a_delta_never_replaces_a_saved_table_or_an_unreadable_one():
    table = table_of()
    table.save("saved")
    table.publish("full")
    os.truncate("full", 100)
    assert [table.publish(name) for name in ("full", "saved")] == [0, 0]


def test_a_delta_may_replace_an_empty_file_or_a_delta_of_another_chain():
    open("2", "wb").close()
    for _ in range(2):
        table = table_of()
        assert [table.publish(name) for name in "012"] == [0, 1, 2]


def place_in_a_forked_child(name):
    table = table_of()
    table.publish("0"), table.publish("1")
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(table.publish(name))


@pytest.mark.posix
@pytest.mark.parametrize(("name", "place"), [("0", 0), ("1", 0), ("2", 2)])
def test_a_forked_child_knows_the_files_of_its_parent(name, place, isolated):
    assert isolated(place_in_a_forked_child, name) == place
