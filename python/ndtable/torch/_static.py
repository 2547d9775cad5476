"""`to_static`: a copy of a model that has tensors in the place of tables."""

import copy
from collections.abc import Hashable
from typing import Any, TypeVar, overload

import torch

from .._arrays import dtypes
from .._errors import DTypeError, FailedPreconditionError
from .._naming import public_in
from ._collection import EmbeddingCollection
from ._modules import Embedding, EmbeddingBag
from ._static_modules import (
    StaticEmbedding,
    StaticEmbeddingBag,
    StaticEmbeddingCollection,
    StaticFeatures,
    StaticModule,
    StaticTable,
)
from ._table_module import _PARAMETER, TableModule

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Ours = Embedding | EmbeddingBag | EmbeddingCollection

_STATIC: dict[Any, type[StaticModule]] = {
    Embedding: StaticEmbedding,
    EmbeddingBag: StaticEmbeddingBag,
    EmbeddingCollection: StaticEmbeddingCollection,
}


@overload
def to_static(model: _Ours) -> torch.nn.Module: ...


@overload
def to_static(model: _Model) -> _Model: ...


@public_in("ndtable.torch")
def to_static(model: torch.nn.Module) -> torch.nn.Module:
    """Copy a model into plain torch, for `torch.export` and ONNX.

    Each `Embedding`, `EmbeddingBag` and `EmbeddingCollection` becomes a frozen module that holds
    its keys and vectors as buffers. An export of the copy takes any batch size, and runs without
    ndtable. :ref:`static copies` describes what the copy accepts.

    Parameters
    ----------
    model : torch.nn.Module
        One of those modules, or a model that contains some. It is not changed.

    Returns
    -------
    torch.nn.Module
        The copy, in `eval()` mode.

    Raises
    ------
    DTypeError
        If the keys of a table are not scalar integers. The message names the module or feature.
    FailedPreconditionError
        If a subclass of one of those modules overrides `forward`.

    Examples
    --------
    >>> module = ntt.Embedding("int64", 2)
    >>> module.table[2**40] = [1, 2]
    >>> ntt.to_static(module)(torch.tensor([2**40, 7]))
    tensor([[1., 2.],
            [0., 0.]])
    """
    if not isinstance(model, torch.nn.Module):
        raise DTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    ours = {name: module for name, module in model.named_modules() if isinstance(module, _Ours)}
    statics = [_static_type(name, module)() for name, module in ours.items()]
    pairs = list(zip(ours.values(), statics, strict=True))

    # `deepcopy` takes what its memo has for an object, and so never reaches a table.
    memo: dict[int, Any] = {id(module): static for module, static in pairs}
    for module in model.modules():
        optimizers = (
            one for one in vars(module).values() if isinstance(one, torch.optim.Optimizer)
        )
        memo.update(dict.fromkeys(map(id, optimizers)))
    with torch.inference_mode(False):  # or no graph with gradients could use the copy
        _freeze_tables(list(ours.values()), memo)
        for module, static in pairs:
            _fill(static, module, memo)
        return copy.deepcopy(model, memo).eval()


def _table_modules(module: _Ours) -> list[TableModule]:
    return module._table_modules if isinstance(module, EmbeddingCollection) else [module]


def _static_type(name: str, module: _Ours) -> type[StaticModule]:
    """The class that stands for `module`, if one can."""
    label = f"Module {name!r}" if name else "The module"
    base = next(one for one in _STATIC if isinstance(module, one))
    if getattr(module.forward, "__func__", None) is not base.forward:
        raise FailedPreconditionError(
            f"{label} has a forward of its own, which to_static would lose. Put that in a module "
            f"that holds an {base.__name__}, and is not one"
        )
    for index, own in enumerate(_table_modules(module)):
        own._parameter()._rows.sharing.check_loaded()
        schema = own._table._table_schema
        if schema.key.shape or schema.key.dtype not in dtypes.INTEGERS:
            if isinstance(module, EmbeddingCollection):
                features = module._collection._features
                feature = f"Feature {features.labels[features.table_indices.index(index)]}"
                label = f"{feature} of module {name!r}" if name else feature
            raise DTypeError(
                f"{label} has a table of {schema}, but to_static needs scalar integer keys. Serve "
                "it with a Replica, or make its keys integers outside the model, as an Index does"
            )
    return _STATIC[base]


def _freeze_tables(modules: list[_Ours], memo: dict[int, Any]) -> None:
    """Give `memo` a stand-in for each table and collection, which the model may also hold."""
    tables: dict[Hashable, StaticTable] = {}
    for module in modules:
        exported: dict[int, tuple[Any, Any]] = {}
        for index, own in enumerate(owns := _table_modules(module)):
            if (identity := own._table._identity) not in tables:
                # The replica of a collection exports all its tables at once, of one version.
                exported = exported or _export(module, index)
                tables[identity] = StaticTable(*exported.pop(index)).to(own._parameter().device)
            memo[id(own._table)] = tables[identity]
        frozen = [memo[id(own._table)] for own in owns]
        if isinstance(module, EmbeddingCollection):
            memo.update(zip(map(id, owns), frozen, strict=True))
            features = StaticFeatures(module._collection._features, frozen)
            memo.setdefault(id(module._collection), features)
        else:
            memo[id(module.table)] = frozen[0]


def _export(module: Any, index: int) -> dict[int, tuple[Any, Any]]:
    """The keys and the vectors of a table of `module`, and of any that come with it, by index."""
    exported = _table_modules(module)[index].table.export()
    if not isinstance(exported, dict):
        return {index: exported}
    features = module._collection._features
    return dict(zip(features.table_indices, exported.values(), strict=True))


def _fill(static: StaticModule, module: _Ours, memo: dict[int, Any]) -> None:
    """Give `static` the tables of `module`, and all else that it has, such as hooks."""
    state = torch.nn.Module.__getstate__(module)  # type: ignore[no-untyped-call]
    table, collection = state.pop("_table", None), state.pop("_collection", None)
    state.pop("_table_modules", None)
    state["_parameters"] = {k: v for k, v in state["_parameters"].items() if k != _PARAMETER}
    vars(static).update(copy.deepcopy(state, memo))
    if collection is None:
        static.table = memo[id(table)]
    else:
        static.collection = memo[id(collection)]
    like = _table_modules(module)[0]._parameter()._like
    static.register_buffer("_like", like.new_zeros(()), persistent=False)
