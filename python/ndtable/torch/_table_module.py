"""What makes a module of a table: its parameter, its moves and its state."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn, Self

import torch

from .._embeddings.embedding_table import EmbeddingTable
from .._embeddings.replica import Replica
from .._errors import DTypeError, FailedPreconditionError
from .._naming import public_in
from .._tables.base import summary
from ._initialization import Phase
from ._parameter import TableParameter, _restore_parameter
from ._protocol import TableProtocol
from ._ranks import checked_group
from ._replica import as_given, as_table
from ._state import TableBytes, placeholder_for, reference_to, resolved

_PARAMETER, _EXTRA_STATE = "_table_rows", "_extra_state"

_SAVED_ALREADY: ContextVar[torch.Tensor | None] = ContextVar("saved_already", default=None)
"""The table's bytes in the `state_dict` that is being filled, which torch does not pass on."""


@public_in("ndtable.torch", "_TableModule")
class TableModule(torch.nn.Module):
    _version = 2

    def __init__(self, table: TableProtocol | Replica) -> None:
        if not isinstance(table := as_table(table), TableProtocol):
            raise DTypeError(
                "table must be an EmbeddingTable, local or sharded, or a Replica, "
                f"not {type(table).__name__}"
            )
        super().__init__()
        self.register_parameter(_PARAMETER, TableParameter.of(table))

    @classmethod
    def _of_parameter(cls, parameter: TableParameter) -> Self:
        module = cls.__new__(cls)
        torch.nn.Module.__init__(module)
        module.register_parameter(_PARAMETER, parameter)
        return module

    @property
    def table(self) -> EmbeddingTable | Any:  # a plain union would make every user narrow it
        """The table that holds the vectors and their optimizer state, or the replica."""
        return as_given(self._table)

    @property
    def process_group(self) -> "torch.distributed.ProcessGroup | None":
        """The ranks that train the table together, or `None` for those of the default group.

        Set it on every rank before the module is wrapped or trained. See :ref:`process groups`.
        """
        group: torch.distributed.ProcessGroup | None = self._parameter()._rows.member.group
        return group

    @process_group.setter
    def process_group(self, group: "torch.distributed.ProcessGroup | None") -> None:
        self._parameter()._rows.member.group = checked_group(group)

    def _parameter(self) -> TableParameter:
        if not isinstance(parameter := self._parameters.get(_PARAMETER), TableParameter):
            if torch.compiler.is_exporting():  # which puts fake tensors in the place of parameters
                raise FailedPreconditionError("A table cannot be exported; use to_static first")
            raise FailedPreconditionError("The parameter of a table cannot be replaced")
        return parameter

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        """As torch's. A loader that assigns the table's empty parameter only moves the module."""
        if name == _PARAMETER and param is not None and not isinstance(param, TableParameter):
            if param.numel():
                raise FailedPreconditionError("The parameter of a table cannot be replaced")
            self._parameter().move(lambda like: param.new_empty(like.shape))
            vars(self._parameter()).update(vars(param))
            return
        super().register_parameter(name, param)
        if name == _PARAMETER and isinstance(param, TableParameter):
            self._table = param._rows.table

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def extra_repr(self) -> str:
        """What the module is made of."""
        return summary(self.table)

    def get_extra_state(self) -> torch.Tensor:
        """The table's entry in `state_dict`, a uint8 tensor."""
        if (saved := _SAVED_ALREADY.get()) is not None:
            return reference_to(saved)
        return torch.from_numpy(self._table._get_state()).as_subclass(TableBytes)

    def set_extra_state(self, state: Any) -> None:
        """Load the table from what `get_extra_state` gave."""
        if not isinstance(state, torch.Tensor) or state.dtype != torch.uint8 or state.ndim != 1:
            raise DTypeError("It must be the uint8 tensor that state_dict gave")
        if len(state := resolved(state)):
            self._table._set_state(state.cpu().contiguous().numpy())
            self._parameter()._rows.member.restart()
        elif not self._parameter()._rows.sharing.is_shared:
            raise DTypeError("The table was saved by another module, which shared it with this one")

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        parameter = self._parameter()
        sharing = parameter._rows.sharing
        sharing.check_loaded()
        token = _SAVED_ALREADY.set(saved := sharing.saved_in(destination, self._table))
        try:
            super()._save_to_state_dict(destination, prefix, keep_vars)
        finally:
            _SAVED_ALREADY.reset(token)
        if saved is None:
            sharing.note_saved(destination, prefix + _EXTRA_STATE, self._table)
        if not keep_vars:
            destination[prefix + _PARAMETER] = placeholder_for(parameter._like, sharing)
        if not self._table._is_trainable:
            del destination[prefix + _PARAMETER], destination[prefix + _EXTRA_STATE]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        parameter, key, state = self._parameter(), prefix + _EXTRA_STATE, dict(state_dict)
        rows, entry = parameter._rows, state.pop(prefix + _PARAMETER, None)
        optional = {prefix + _PARAMETER}
        if not self._table._is_trainable:
            optional.add(key)
            if state.pop(key, None) is not None:
                unexpected_keys.append(key)
        elif key not in state:
            if isinstance(entry, TableParameter):  # the dict is of `named_parameters`
                parameter.copy_(entry)
                optional.add(key)
            elif entry is not None:
                error_msgs.append(f"{key}, which holds the table, was left out")
            elif local_metadata.get("version", 1) < 2:
                optional |= self._migrate(state, prefix)
        if isinstance(saved := state.get(key), torch.Tensor):
            if not rows.sharing.needs_loading(key, saved, missing_keys):
                state[key] = torch.empty(0, dtype=torch.uint8)
            rows.phase, rows.sharing.is_half_loaded = Phase.USED, False
            if local_metadata.get("assign_to_params_buffers"):
                like = parameter._like if entry is None else entry
                device = saved.device if like.is_meta else like.device
                parameter.move(lambda old: torch.empty(old.shape, dtype=like.dtype, device=device))
        missing: list[str] = []
        try:
            super()._load_from_state_dict(
                state, prefix, local_metadata, strict, missing, unexpected_keys, error_msgs
            )
        except DTypeError as error:
            error_msgs.append(f"mismatch for {key}: {error}")
        else:
            missing_keys.extend(name for name in missing if name not in optional)

    def _migrate(self, state: dict[str, Any], prefix: str) -> set[str]:
        """Read a state of 0.1.0, and give the keys that it may lack."""
        key = prefix + _EXTRA_STATE
        if prefix + "table" in state:
            state[key] = state.pop(prefix + "table")
        elif not self._table._is_local:
            return {key}  # it had nothing of a sharded table
        elif self._parameter()._rows.sharing.is_shared:
            state[key] = torch.empty(0, dtype=torch.uint8)  # safetensors kept one of its names
        return set()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        parameter = self._parameter()
        parameter.move(fn)
        self.register_parameter(_PARAMETER, None)  # or torch could put a new one in its place
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self.register_parameter(_PARAMETER, parameter)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if (old := state["_modules"].pop("_gradient", None)) is not None:  # a pickle of 0.1.0
            self.register_parameter(_PARAMETER, old.parameter)
            old.parameter._rows.sharing.is_shared, old.is_taken = old.is_taken, True

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise FailedPreconditionError("DataParallel cannot replicate a table")


class FormerGradient:
    """In a pickle of 0.1.0, the submodule of a table's modules. They take its `parameter`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        table, anchor = state["table"], state["_parameters"]["anchor"]
        flags = {"is_used": True, "is_tied": False, "is_clone": False}
        like = anchor.new_empty(0, table.dim)
        self.parameter = _restore_parameter(table, like, anchor.requires_grad, flags)
        self.is_taken = False
