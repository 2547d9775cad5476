"""The optimizers of `EmbeddingTable.update`. They hold only settings. The table holds the state.

>>> nt.optim.Adagrad(lr=0.05, rowwise=True)
Adagrad(lr=0.05, eps=1e-10, initial_accumulator_value=0.0, rowwise=True, weight_decay=0.0)
"""

from ._embeddings.optimizers import SGD, Adagrad, Adam, AdamW

__all__ = ["SGD", "Adagrad", "Adam", "AdamW"]
