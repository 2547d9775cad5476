"""What the ranks of a process group say to each other: to start, to average and to step.

Each round is an all-gather of one message from every rank. All ranks see the same messages, so they
come to the same decision, and raise the same error.
"""

import gc
import json
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterable
from enum import IntEnum
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from .. import _core, _errors
from .._arrays.tensor import Array
from .._errors import DataLossError, DTypeError, Error, FailedPreconditionError, UnavailableError
from ._channel import Channel
from ._member import ENROLLED, Member

_NOTHING = np.empty(0, np.uint8)


class Kind(IntEnum):
    START = 1
    GRADIENTS = 2
    """A rank that has gone on to its step, having had no backward pass, takes part from there."""
    WRAPPED_GRADIENTS = 3
    """Under `DistributedDataParallel`, where every rank has every backward pass."""
    STEP = 4
    OUTCOME = 5


class Ranks:
    """The ranks of one process group, of which there are several."""

    def __init__(self, group: Any) -> None:
        self.channel = Channel(group)
        self.order = torch.distributed.get_process_group_ranks(group), group.group_name
        """Groups take their turns by this, so that none waits for another."""
        self._group, self._token, self._next_number = weakref.ref(group), object(), 0

    def enrol(self, members: Iterable[Member]) -> list[Member]:
        """Have those of `members` that have not started be among the next to, and return them."""
        waiting = [one for one in members if one.started_in is not self._token]
        for member in waiting:
            member.enrol()
        return waiting

    def start(self, members: Iterable[Member], *, are_read: bool = False) -> None:
        """Start from rank 0's tables, unless all of `members` have started.

        `are_read` says that this rank has used their vectors already.
        """
        if waiting := self.enrol(members):
            self._start_enrolled(waiting, waiting if are_read else ())

    def _start_enrolled(
        self, needed: Collection[Member] = (), read: Collection[Member] = ()
    ) -> None:
        """All start at once, since another rank may never look up the one that this rank needs."""
        diverged = self._compare_replaced()

        def waiting() -> list[Member]:
            return [
                one
                for one in self._members()
                if one.started_in is not self._token and (one in needed or one not in diverged)
            ]

        for member in self.copy_from_first(waiting, read):
            member.started_in = member.numbered_in = self._token
            member.number, self._next_number = self._next_number, self._next_number + 1

    def _compare_replaced(self) -> list[Member]:
        """Of the tables that only some ranks have replaced, as rank 0 may to evaluate a checkpoint,
        resume those that are equal again. Return the rest, which are no fault until they train."""
        known = {one.number: one for one in self._members() if one.numbered_in is self._token}
        own = [number for number, one in known.items() if one.started_in is not self._token]
        replaced = list(map(set, self._gather_start(own)))
        if not (numbers := sorted(set.union(*replaced) - set.intersection(*replaced))):
            return []
        members, diverged = list(map(known.get, numbers)), []
        checksums = self._gather_start([one and one.checksum() for one in members])
        for member, *of_ranks in zip(members, *checksums, strict=True):
            if member is not None and _are_equal(of_ranks):
                member.started_in = self._token
            elif member is not None:
                diverged.append(member)
        return diverged

    def copy_from_first(
        self, find: Callable[[], list[Member]], read: Collection[Member] = ()
    ) -> list[Member]:
        """Make the tables that `find` gives equal to rank 0's, and return them."""
        members, too_late = find(), []
        if not _are_equal(self._gather_start([one.describe() for one in members])):
            del members
            gc.collect()  # a model that is gone may have been collected on some ranks only
            members = find()
            _check_same_models(self._gather_start([one.describe() for one in members]))
        states = self._gather_start([[one.checksum(), one in read] for one in members])
        for member, *of_ranks in zip(members, *states, strict=True):
            first = of_ranks[0][0]
            if any(checksum != first for checksum, _ in of_ranks):
                is_first = self.channel.rank == 0
                state = self.channel.broadcast(member.table._get_state() if is_first else _NOTHING)
                if member.checksum() != first:
                    member.table._set_state(state)
                    member.note_checksum(first)
            if any(is_read and checksum != first for checksum, is_read in of_ranks):
                too_late.append(member.describe())
        if too_late:
            raise FailedPreconditionError(
                f"The first gradient of {too_late[0]} comes from other vectors than rank 0's, as a "
                "lookup in eval mode or in a reentrant checkpoint waits for no rank. Wrap the "
                "model in DistributedDataParallel, or make the same table on every rank"
            )
        return members

    def _gather_start(self, facts: list[Any]) -> list[Any]:
        while True:  # a rank that is in another round leaves it for this one
            kinds, messages = self.channel.gather(Kind.START, _encode(facts))
            if _are_equal(kinds):
                return list(map(_decode, messages))

    def average(self, kind: Kind = Kind.GRADIENTS) -> None:
        """Give every rank the mean of the gradients that the ranks have not yet exchanged."""
        while True:
            members = self._members()
            own = [(one, term) for one in members if (term := one.gradient.own()) is not None]
            self.start([one for one, _ in own], are_read=True)
            terms = [(one.number, one.gradient.read_zeros, term) for one, term in own]
            kinds, messages = self.channel.gather(kind, _core.pack_gradients(terms))
            if Kind.START not in kinds:
                return self._receive(members, kinds, messages)
            del members
            self._start_enrolled()

    def _receive(self, members: list[Member], kinds: list[int], messages: list[Array]) -> None:
        if Kind.STEP in kinds and Kind.WRAPPED_GRADIENTS in kinds:
            raise FailedPreconditionError(
                f"Rank {kinds.index(Kind.STEP)} is in an optimizer's step, and rank "
                f"{kinds.index(Kind.WRAPPED_GRADIENTS)} in a backward pass. All ranks must take a "
                "step, or all skip it"
            )
        started = {one.number: one for one in members if one.started_in is self._token}
        schemas = [(number, one.table._table_schema.core) for number, one in started.items()]
        sent = zip(kinds, messages, strict=True)
        packed = [_NOTHING if kind == Kind.STEP else message for kind, message in sent]
        for number, read_zeros, mean in _core.average_gradients(packed, schemas):
            started[number].gradient.receive(mean, read_zeros)

    def check_step(self, members: list[Member], steps: Callable[[], list[Any]]) -> None:
        """Wait for every rank, and raise unless all are about to do the same to equal tables.

        `steps` gives the checksum of the gradient and the optimizer of each of `members`.
        """
        if any(one.gradient.has_own for one in members):  # as after nothing but `no_sync`
            self.average()
        self.start(members)
        while True:
            planned = zip(members, steps(), strict=True)
            facts = [(one.number, one.history(), *step) for one, step in planned]
            kinds, messages = self.channel.gather(Kind.STEP, _encode(facts))
            if Kind.START in kinds:
                self._start_enrolled()
            elif not _are_equal(kinds):
                self._receive(self._members(), kinds, messages)
            elif not _are_equal([message.tobytes() for message in messages]):
                raise _different_steps(members, list(map(_decode, messages)))
            else:
                return

    def run_once(self, action: Callable[[str], None]) -> None:
        """Have rank 0 run `action`, while the others wait, and raise its error on every rank.

        If a rank dies, the others run it too, so that it is not left half done. They give it the
        same token, by which it must tell that it is a repeat.
        """
        token, failure = self.channel.position, None
        if self.channel.rank == 0:
            try:
                action(token)
            except Error as error:
                failure = error
        notes = getattr(failure, "__notes__", [])
        report = failure and (type(failure).__name__, str(failure), notes)
        try:
            _, (outcome, *_) = self.channel.gather(Kind.OUTCOME, _encode(report))
        except UnavailableError:
            if self.channel.rank:
                action(token)
            raise
        if report := _decode(outcome):
            raise failure or _error_of(*report)

    def _members(self) -> list[Member]:
        group = self._group()
        is_default = group is torch.distributed.group.WORLD
        return [one for one in ENROLLED if one.group is group or (one.group is None and is_default)]


_BY_GROUP: "weakref.WeakKeyDictionary[Any, Ranks]" = weakref.WeakKeyDictionary()
_INHERITED: list[Any] = []
"""The default group of a parent, which a forked child such as a `DataLoader` worker cannot use."""


def is_in_group() -> bool:
    distributed = torch.distributed
    is_running = distributed.is_available() and distributed.is_initialized()
    return is_running and distributed.group.WORLD not in _INHERITED


def checked_group(group: Any) -> Any:
    """`group`, if it is `None` or what `new_group` gives."""
    distributed = torch.distributed
    if group is None or isinstance(group, distributed.ProcessGroup):
        return group
    if isinstance(group, int) and group == distributed.GroupMember.NON_GROUP_MEMBER:
        return group
    raise DTypeError(f"process_group must be a ProcessGroup or None, not {type(group).__name__}")


def ranks_of(group: Any) -> Ranks | None:
    """The ranks of `group` or the default one, unless this is alone. It needs `is_in_group`."""
    group = torch.distributed.group.WORLD if group is None else group
    if isinstance(group, int):  # what `new_group` gives a rank that is not in it
        return None
    if (ranks := _BY_GROUP.get(group)) is None and group.size() > 1:
        ranks = _BY_GROUP[group] = Ranks(group)
    return ranks


def by_ranks(members: Iterable[Member]) -> list[tuple[Ranks, list[Member]]]:
    """Those of `members` that are trained with other ranks, in the order of their groups."""
    by_group: dict[Any, list[Member]] = {}
    for member in members:
        by_group.setdefault(member.group or torch.distributed.group.WORLD, []).append(member)
    found = [(ranks, own) for group, own in by_group.items() if (ranks := ranks_of(group))]
    return sorted(found, key=lambda pair: pair[0].order)


def _note_fork() -> None:
    if is_in_group():
        _INHERITED.append(torch.distributed.group.WORLD)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


def _encode(value: Any) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _decode(message: Array) -> Any:
    try:
        return json.loads(message.tobytes())
    except ValueError:
        raise DataLossError("A rank's message is damaged, or of another release") from None


def _are_equal(values: list[Any]) -> bool:
    return values.count(values[0]) == len(values)


def _check_same_models(descriptions: list[list[str]]) -> None:
    for rank, theirs in enumerate(descriptions):
        for first, other in zip_longest(descriptions[0], theirs, fillvalue="no such table"):
            if first != other:
                raise FailedPreconditionError(
                    f"The ranks' models differ: where rank 0 is to start {first}, rank {rank} has "
                    f"{other}. Make the same model on every rank, over the same sharded tables, "
                    "and once training has begun call load_state_dict on every rank. A table that "
                    "only some ranks train needs a process_group of those"
                )


def _different_steps(members: list[Member], facts: list[list[Any]]) -> FailedPreconditionError:
    causes = [
        "Give the optimizer the same tables on every rank",
        "Its rows or its settings differ, as a write or a step has not been the same on every "
        "rank. Make each on all of them, and load the last checkpoint on every rank",
        "Its gradient differs. All ranks must take a step or all skip it, and must change the "
        "gradient alike: to clip by a norm, average the dense gradients first",
        "Its optimizer's settings differ. Step the scheduler alike on every rank",
    ]
    rank = next((rank for rank, theirs in enumerate(facts) if theirs != facts[0]), 0)
    subject, cause = "the tables of a step", causes[0]
    if len(facts[0]) == len(facts[rank]) == len(members):
        for member, first, other in zip(members, facts[0], facts[rank], strict=True):
            if found := [text for text, a, b in zip(causes, first, other, strict=False) if a != b]:
                subject, cause = member.describe(), found[0]
                break
    return FailedPreconditionError(f"Ranks 0 and {rank} disagree about {subject}. {cause}")


def _error_of(name: str, message: str, notes: list[str]) -> Error:
    kind = vars(_errors).get(name)
    error = (kind if isinstance(kind, type) and issubclass(kind, Error) else Error)(message)
    for note in notes:
        error.add_note(note)
    return error
