"""examples/movielens.py on two ranks, with made-up files: `tests/loopback-only pytest -m ray`."""

import os
import re
import runpy
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from support.loopback import require_loopback
from support.paths import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.ray, pytest.mark.filterwarnings("ignore:::lightning")]

EXAMPLE = [str(ROOT / "examples" / "movielens.py"), ".", "--epochs", "3", "--batch-size", "400"]
USERS, MOVIES, RATINGS = 100, 100, 8000


def write_ratings(folder):
    """Only the ids tell anything, and noise keeps the best AUC near 0.85."""
    rng = np.random.default_rng(0)
    users, movies = rng.integers([USERS, MOVIES], size=(RATINGS, 2)).T
    logits = 1.3 * (rng.normal(size=USERS)[users] + rng.normal(size=MOVIES)[movies])
    files = {
        "inter": zip(users, movies, 3 + (rng.logistic(size=RATINGS) < logits), strict=True),
        "user": ((user, 30, "F", "none") for user in range(USERS)),
        "item": ((movie, "title", 1995, "Drama") for movie in range(MOVIES)),
    }
    for name, rows in files.items():
        lines = ("\t".join(map(str, row)) + "\n" for row in rows)
        (folder / f"ml-100k.{name}").write_text("header\n" + "".join(lines))


def auc_in(output):
    return float(re.search(r"Test AUC (\S+),", output)[1])


def test_torchrun_and_lightning_reach_the_auc_of_one_process(tmp_path, monkeypatch, capsys):
    require_loopback()
    write_ratings(tmp_path)
    monkeypatch.chdir(tmp_path)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", "29511"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    first, second = (
        auc_in(
            subprocess.check_output(
                [sys.executable, *command], env=environment, text=True, timeout=600
            )
        )
        for command in ([*torchrun, *EXAMPLE], [*EXAMPLE, "--devices", "2", "--strategy", "ddp"])
    )
    with mock.patch.dict(os.environ), mock.patch("sys.argv", EXAMPLE):
        runpy.run_path(EXAMPLE[0])["main"]()
    alone = auc_in(capsys.readouterr().out)
    assert first == second == pytest.approx(alone, abs=0.01) and alone > 0.78
