"""The manual's program for two ranks, between the tutorial's data and its server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ndtable as nt
from support.loopback import require_loopback
from support.manual import code_of, run_page
from support.paths import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.ray]


def test_two_ranks_train_a_model_that_the_tutorial_serves(sandbox):
    require_loopback()
    tutorial = run_page(ROOT / "docs" / "tutorial-clicks.md")
    Path("model-0.safetensors").unlink()
    Path("train.py").write_text("".join(code_of(ROOT / "docs" / "ranks.md")))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", "29512"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([*torchrun, "train.py"], env=environment, check=True, timeout=600)

    tutorial["replica"] = nt.Replica("model-0.safetensors")
    model, log = tutorial["model"].eval(), tutorial["log"]
    scores = tutorial["predict"](log)
    assert ((scores > 0.5) == log["clicked"]).mean() > 0.7

    model.load_state_dict(torch.load("checkpoint.pt"))
    assert scores == pytest.approx(model(log)[:, 0].sigmoid().detach().numpy(), abs=1e-5)
