"""Updating many tables, local and sharded, with gradients that have been summed by key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from .. import _core
from .._arrays.tensor import Array, Tensor, of_encoded
from .._errors import Error
from .._tables.schema import ValueSchema
from .embedding_table import EmbeddingTable
from .optimizers import Optimizer

Pending: TypeAlias = Callable[[], Any]
"""It waits for the shards that have been asked, and gives their answer or raises their error."""
Update: TypeAlias = tuple[Any, _core.SparseGradient, Optimizer]
"""A local or sharded table, its gradient and its optimizer."""
Blame: TypeAlias = Callable[[int, Error], NoReturn]
"""It raises the error for the update at an index, given that of its table."""

_OWN_UPDATE = EmbeddingTable.update


def update_all(
    updates: Sequence[Update], blame: Blame, *, dry_run: bool = False, token: str | None = None
) -> None:
    """Make all the updates or none, unless a shard is lost or the `update` of a subclass fails.

    A `dry_run` only raises what they would. A shard takes only one of the updates that come with
    the same `token`.
    """
    if all(type(table).update is _OWN_UPDATE for table, _, _ in updates):
        return _update_local(updates, range(len(updates)), blame, dry_run=dry_run)

    local = [at for at, (table, _, _) in enumerate(updates) if table._is_local]
    sharded = [at for at, (table, _, _) in enumerate(updates) if not table._is_local]
    subclassed = {at: None for at, (table, _, _) in enumerate(updates) if _overrides_update(table)}

    def arguments(at: int) -> tuple[Any, Array, Optimizer]:
        table, gradient, optimizer = updates[at]
        return keys_of(gradient.keys, table._table_schema), gradient.sums(), optimizer

    _update_local(updates, local, blame, dry_run=True)
    if dry_run or subclassed or len(sharded) > 1:  # one update by itself is whole
        wait_for_all(sharded, lambda at: updates[at][0]._submit_check(*arguments(at)), blame)
    if dry_run:
        return None
    for at in subclassed:  # first, since no check foresees what they refuse
        try:
            updates[at][0].update(*arguments(at))
        except Error as error:
            blame(at, error)
    local, sharded = ([at for at in some if at not in subclassed] for some in (local, sharded))
    wait_for_all(
        sharded, lambda at: updates[at][0]._submit_update(*arguments(at), token=token), blame
    )
    return _update_local(updates, local, blame, dry_run=False)


def _overrides_update(table: Any) -> bool:
    """Whether its `update` is that of a subclass, which must see every update."""
    if table._is_local:
        return type(table).update is not _OWN_UPDATE
    owner = next(kind for kind in type(table).__mro__ if "update" in vars(kind))
    return "_submit_update" not in vars(owner)


def _update_local(
    updates: Sequence[Update], indices: Sequence[int], blame: Blame, *, dry_run: bool
) -> None:
    chosen = map(updates.__getitem__, indices)
    calls = [(table._core, gradient, rule._checked) for table, gradient, rule in chosen]
    if calls and (refusal := _core.update_tables(calls, dry_run=dry_run)) is not None:
        blame(indices[refusal[0]], refusal[1])


def wait_for_all(
    indices: Iterable[int], submit: Callable[[int], Pending], blame: Blame
) -> dict[int, Any]:
    """Submit a call for each index, and only then wait. No call is still under way at an error."""
    pending, answers, failures = {}, {}, []
    for at in indices:
        try:
            pending[at] = submit(at)
        except Error as error:
            failures.append((at, error))
            break
    for at, wait in pending.items():
        try:
            answers[at] = wait()
        except Error as error:
            failures.append((at, error))
    if failures:
        blame(*failures[0])
    return answers


def keys_of(keys: _core.DistinctKeys, schema: ValueSchema) -> Array | Tensor:
    """The keys of a gradient, as the methods of a table take them."""
    key, flat, zones = schema.key, keys.flat(), tuple(keys.zones)
    tensor = replace(of_encoded(flat, key, (len(keys),)), zones=zones)
    return tensor if key.fields or zones or isinstance(flat, _core.Strings) else tensor.to_array()
