"""examples/movielens.py on made-up files. It runs in this process, which has Lightning loaded."""

import os
import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from support.paths import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:::lightning")]

USERS, MOVIES, RATINGS = 30, 40, 1000


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "movielens.py"))


@pytest.fixture
def run(example, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["movielens.py", *arguments])
        with mock.patch.dict(os.environ):  # where Lightning notes its seed
            example["main"]()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


def write(path, rows, separator, encoding):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), encoding)


@pytest.fixture
def folders(tmp_path):
    """The same ratings in GroupLens's layout and in RecBole's. Only the odd movies are liked."""
    pairs = np.random.default_rng(0).integers(1, [USERS + 1, MOVIES + 1], (RATINGS, 2))
    ratings = [(user, movie, 3 + movie % 2, 881250949) for user, movie in pairs]
    users = [(user, 20 + user % 7, "FM"[user % 2], "none", "T8H1N") for user in range(1, USERS + 1)]
    grouplens = [(1, "unknown", "", "", "", 1, *[0] * 18)]
    recbole = [(1, "unknown", "unknown", "unknown")]
    for movie in range(2, MOVIES + 1):
        title, flags = '"Å Café, Le', [0, 0, 0, 0, 1, *[0] * 13, 1]
        grouplens.append((movie, f"{title} (1995)", "4-Feb-1995", "", "http://", *flags))
        recbole.append((movie, title, 1995, "Children's Western"))
    write(tmp_path / "grouplens/u.data", ratings, "\t", "latin-1")
    write(tmp_path / "grouplens/u.user", users, "|", "latin-1")
    write(tmp_path / "grouplens/u.item", grouplens, "|", "latin-1")
    for name, rows in {"inter": ratings, "user": users, "item": recbole}.items():
        write(tmp_path / f"recbole/ml-100k.{name}", [["id:token"] * 4, *rows], "\t", "utf-8")
    return tmp_path / "grouplens", tmp_path / "recbole"


def test_both_layouts_give_the_same_ratings(example, folders):
    ratings, other = map(example["read_ratings"], folders)
    assert ratings.equals(other) and len(ratings) == RATINGS
    movies = {row[0]: row[1:] for row in ratings["movie", "year", "genres", "liked"].rows()}
    assert movies[1] == (None, ["unknown"], True)
    assert movies[2] == (1995, ["Children's", "Western"], False)


def test_it_learns_draws_and_saves_a_model_that_loads(example, folders, run):
    output = run("grouplens", "--epochs", "3", "--batch-size", "100")
    assert float(re.search(r"Test AUC (\S+),", output)[1]) > 0.95
    assert Path("movielens.png").read_bytes().startswith(b"\x89PNG")
    model = example["DeepFM"].load_from_checkpoint(re.search(r"model is in (.*\.ckpt)", output)[1])
    ratings = example["read_ratings"](folders[0])
    with torch.no_grad():
        logits, liked = model.eval()(ratings), ratings["liked"].to_torch()
    assert logits[liked].mean() > logits[~liked].mean()


def test_its_model_gives_the_same_scores_when_served(folders, run, monkeypatch, capsys):
    checkpoint = re.search(r"model is in (.*\.ckpt)", run("grouplens", "--epochs", "1"))[1]
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("sys.argv", ["movielens_serving.py", "grouplens", checkpoint])
    with mock.patch.dict(os.environ):
        runpy.run_path(str(ROOT / "examples" / "movielens_serving.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert float(re.search(r"100 scores differ by at most (\S+)", output)[1]) < 1e-6
    losses = dict(re.findall(r"(\w+): test AUC \S+ a loss of (\S+),", output))
    assert float(losses["float32"]) == 0 and abs(float(losses["int8"])) < 0.01  # of 100 ratings
    assert np.load("movielens.npz")["year"].min() == -1  # a null was among them


def test_its_options_bound_the_tables(example, folders, run):
    limits = ["--max-rows", "25", "--evict", "least_frequent"]
    output = run("recbole", "--epochs", "1", "--batch-size", "25", *limits)
    model = example["DeepFM"].load_from_checkpoint(re.search(r"model is in (.*\.ckpt)", output)[1])
    movies = model.features.collection.tables["movie"]
    assert movies.evict == "least_frequent" and len(movies) <= 25 < movies.stats()["admitted"]
    with pytest.raises(SystemExit, match=r"Cannot train: .*max_rows"):
        run("recbole", *limits)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("u.item", None, "Cannot read .*u.item"),
        ("u.data", b"", "Cannot split 0 ratings"),
        ("u.data", b"1,2,3,4\n", "Cannot read"),
        ("u.data", b"user\tmovie\trating\n", "Cannot read"),
        ("u.user", b"1|24|M|none\n1|53|F|none\n", "Cannot read"),
    ],
)
def test_a_wrong_file_gets_a_plain_message(folders, run, name, content, message):
    (path := folders[0] / name).unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run("grouplens")
