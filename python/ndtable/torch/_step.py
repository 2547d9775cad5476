"""One step of all ranks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from .._core import gradient_checksum
from .._embeddings.updates import Update, update_all
from .._errors import Error
from ._backward import average_overdue
from ._member import Member
from ._parameter import described
from ._ranks import by_ranks

Plan = Callable[[], list[Update]]


def update(updates: Sequence[Update], token: str | None = None, *, dry_run: bool) -> None:
    """`update_all`, whose error names the table."""

    def blame(index: int, error: Error) -> NoReturn:
        error.add_note(f"The table is {described(updates[index][0])}")
        raise error

    update_all(updates, blame, dry_run=dry_run, token=token)


def update_together(members: list[Member], plan: Plan, *, dry_run: bool) -> None:
    """Make the updates that `plan` gives for some of `members`, once all their ranks agree.

    Every rank updates its own copy of a local table, and a group's first rank a sharded one.
    """
    average_overdue()
    groups, updates = by_ranks(members), dict[int, Update]()

    def steps_of(own: list[Member]) -> list[Any]:
        nonlocal updates
        updates = {id(one[0]): one for one in plan()}  # a late gradient may have changed them
        rules = {id(rule): rule for _, _, rule in updates.values()}  # most tables share one
        texts = {key: repr(rule) for key, rule in rules.items()}
        found = [updates.get(id(member.table)) for member in own]
        return [
            (gradient_checksum(one[1]), texts[id(one[2])]) if one else (None, None) for one in found
        ]

    if not groups:
        return update(plan(), dry_run=dry_run)
    for ranks, own in groups:
        ranks.check_step(own, partial(steps_of, own))

    parts = []
    for ranks, own in groups:
        keys = [id(member.table) for member in own if not member.table._is_local]
        if sharded := [updates.pop(key) for key in keys if key in updates]:
            parts.append((ranks, sharded))
    rest = list(updates.values())
    if parts or dry_run:
        update(rest, dry_run=True)
    for ranks, sharded in parts if dry_run else parts[1:]:  # the first is whole by itself
        ranks.run_once(partial(update, sharded, dry_run=True))
    if not dry_run:
        for ranks, sharded in parts:
            ranks.run_once(partial(update, sharded, dry_run=False))
        update(rest, dry_run=False)
        for _, own in groups:
            for member in own:
                member.note_step()
    return None
