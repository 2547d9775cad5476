"""Helpers for the tests of `EmbeddingTable`."""

import numpy as np

import ndtable as nt

OPTIMIZERS = [
    nt.optim.SGD(0.1),
    nt.optim.Adagrad(0.1),
    nt.optim.Adagrad(0.1, eps=0.01, initial_accumulator_value=0.5),
    nt.optim.Adagrad(0.1, rowwise=True),
    nt.optim.Adam(0.01),
    nt.optim.Adam(0.05, betas=(0.5, 0.75), eps=0.01),
    nt.optim.SGD(0.1, weight_decay=0.3),
    nt.optim.Adagrad(0.1, eps=0.01, weight_decay=0.3),
    nt.optim.Adagrad(0.1, eps=0.01, rowwise=True, weight_decay=0.3),
    nt.optim.Adam(0.01, eps=0.01, weight_decay=0.3),
    nt.optim.AdamW(0.05, weight_decay=0.3),
]


def whole_state(table):
    """Bytes that differ if any row, state, count, stamp or setting does."""
    return table.__getstate__()[0]


def gradients(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)
