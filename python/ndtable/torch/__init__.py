"""PyTorch modules and optimizers over `EmbeddingTable`. Using it needs the extra `torch`.

>>> model = torch.nn.Sequential(ntt.Embedding("str", 8), torch.nn.Linear(8, 1))
>>> optimizer = ntt.CombinedOptimizer(
...     ntt.Adagrad(model, lr=0.05), torch.optim.AdamW(ntt.dense_parameters(model))
... )
>>> model(["oak", "elm", "oak"]).sum().backward()
>>> optimizer.step()
>>> len(model[0].table)
2
"""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError(
        'ndtable.torch needs PyTorch. Install the extra with: pip install "ndtable[torch]"',
        name="torch",
    )

import torch as _torch

if _torch.__version__ < "2.8.0.dev0":  # which compares as a version
    raise ImportError(
        f"ndtable.torch needs PyTorch 2.8 or later, but {_torch.__version__} is installed. "
        'Upgrade it with: pip install "ndtable[torch]"',
        name="torch",
    )

from ._collection import EmbeddingCollection
from ._combined import CombinedOptimizer
from ._modules import Embedding, EmbeddingBag
from ._optimizers import SGD, Adagrad, Adam, AdamW, dense_parameters
from ._static import to_static

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CombinedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "dense_parameters",
    "to_static",
]
