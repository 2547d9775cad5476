"""These files import torch, so a light run must not even collect them."""

from importlib.util import find_spec


def pytest_ignore_collect(config):
    return "not heavy" in config.option.markexpr or find_spec("torch") is None or None
