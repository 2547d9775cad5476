"""Bytes between the ranks of a process group.

They travel over a gloo group of their own: the given one may be NCCL, and its collectives must
come in one order on every rank, which those of `DistributedDataParallel` and ours would not.
"""

import atexit
import os
import struct
import time
import uuid
import weakref
from collections.abc import Callable
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from .._arrays.tensor import Array
from .._errors import DataLossError, UnavailableError

_HEADER = struct.Struct("<BQ")
"""The kind of a message, and its length."""
_FRAME_BYTES = 4096
"""What each rank sends first. A message that fits in it, after its header, takes one collective."""
_POLL_SECONDS = 0.02


class Channel:
    """It connects at its first use, for which it waits for every rank."""

    def __init__(self, group: Any) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.bytes_sent = 0
        self._store = _prefixed("ndtable", _store_of(group))
        # torch has no public way to read a group's timeout.
        self._timeout: timedelta = group._get_backend(group._device_types[0]).options._timeout
        self._gloo: Any = None
        self._failure: str | None = None
        self._name, self._collectives = "", 0

    @property
    def position(self) -> str:
        """A name for this point in the messages, which all ranks and no other group have."""
        return f"{self._name}-{self._collectives}"

    def gather(self, kind: int, message: Array) -> tuple[list[int], list[Array]]:
        """The kind and the message of each rank, in rank order."""
        frame, room = np.zeros(_FRAME_BYTES, np.uint8), _FRAME_BYTES - _HEADER.size
        _HEADER.pack_into(frame.data, 0, kind, len(message))
        if len(message) <= room:
            frame[_HEADER.size :][: len(message)] = message
        frames = self._all_gather(frame, [_FRAME_BYTES] * self.size)
        kinds, lengths = zip(*(_HEADER.unpack_from(one.data) for one in frames), strict=True)
        if max(lengths) > room:
            return list(kinds), self._all_gather(message, list(lengths))
        return list(kinds), [
            one[_HEADER.size :][:n] for one, n in zip(frames, lengths, strict=True)
        ]

    def broadcast(self, message: Array) -> Array:
        """The message of rank 0."""
        length = np.array([len(message)], np.int64)
        self._run(lambda gloo: gloo.broadcast(torch.from_numpy(length), 0))
        received = _empty(int(length[0])) if self.rank else message
        self._run(lambda gloo: gloo.broadcast(torch.from_numpy(received), 0))
        return received

    def _all_gather(self, own: Array, lengths: list[int]) -> list[Array]:
        """gloo's own needs equal lengths, and takes twice as long for the copies that it makes."""
        outgoing = [len(own)] * self.size
        lengths[self.rank] = outgoing[self.rank] = 0
        sent = np.tile(own, self.size - 1) if self.size > 2 else np.require(own, requirements="W")
        received = _empty(sum(lengths))
        tensors = torch.from_numpy(received), torch.from_numpy(sent)
        self._run(lambda gloo: gloo.alltoall_base(*tensors, lengths, outgoing))
        self.bytes_sent += len(sent)
        spans = pairwise(accumulate(lengths, initial=0))
        return [own if rank == self.rank else received[a:b] for rank, (a, b) in enumerate(spans)]

    def _run(self, collective: Callable[[Any], Any]) -> None:
        if self._failure is None:
            self._failure = "an exchange was interrupted"  # if so, the ranks are out of step
            try:
                collective(self._gloo or self._connect()).wait()
                self._failure, self._collectives = None, self._collectives + 1
                return
            except RuntimeError as error:
                self._failure = str(error)
            finally:
                if self._failure is not None:
                    self._gloo = None  # which tells the ranks that still wait for this one
        raise UnavailableError(
            f"A rank has died, or has not joined the others within {self._timeout}. Every rank "
            "must make the same calls of backward and step, on the same model. Start again from "
            f"the last checkpoint. The cause: {self._failure}"
        )

    def _connect(self) -> Any:
        # A store may outlive its group, as under `torchrun --max-restarts`, with the old addresses.
        self._name = self._ask_for_name() if self.rank else self._give_out_name()
        # `new_group` would need the ranks outside this group too, and renumber the program's own.
        gloo = torch.distributed.ProcessGroupGloo
        self._gloo = gloo(_prefixed(self._name, self._store), self.rank, self.size, self._timeout)
        _CONNECTED[self] = os.getpid()
        return self._gloo

    def _ask_for_name(self) -> str:
        """The reply comes under a new key, so it cannot be one for an earlier group."""
        self._store.set(f"request/{self.rank}", nonce := uuid.uuid4().hex)
        self._store.wait([nonce], self._timeout)
        name: str = self._store.get(nonce).decode()
        self._store.set(f"{name}/received/{self.rank}", "")
        self._store.wait([f"{name}/ready"], self._timeout)
        return name

    def _give_out_name(self) -> str:
        """Reply until every rank has the name, as a request may be left from an earlier group."""
        name, others, answered = uuid.uuid4().hex, range(1, self.size), set[bytes]()
        deadline = time.monotonic() + self._timeout.total_seconds()
        self._store.wait(requests := [f"request/{rank}" for rank in others], self._timeout)
        while not self._store.check([f"{name}/received/{rank}" for rank in others]):
            if time.monotonic() > deadline:
                raise RuntimeError("the wait for a connection timed out")
            for nonce in set(self._store.multi_get(requests)) - answered:
                self._store.set(nonce.decode(), name)
                answered.add(nonce)
            time.sleep(_POLL_SECONDS)
        self._store.set(f"{name}/ready", "")  # gloo would wait several times its timeout for a rank
        return name


_CONNECTED: "weakref.WeakKeyDictionary[Channel, int]" = weakref.WeakKeyDictionary()
"""The process that connected each channel. A forked child has none of gloo's threads to join."""


@atexit.register
def _disconnect() -> None:
    """Join gloo's threads while Python still runs.

    They take the GIL to free the buffers of a collective, which later would abort the process.
    """
    for channel, process in list(_CONNECTED.items()):
        # The threads of a collective that is under way would keep this waiting until its timeout.
        if process == os.getpid() and channel._failure is None:
            channel._gloo = None


def _store_of(group: Any) -> Any:
    if hasattr(group, "get_group_store"):
        return group.get_group_store()
    return torch.distributed.distributed_c10d._get_process_group_store(group)  # as in torch 2.8


def _prefixed(prefix: str, store: Any) -> Any:
    return torch.distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]


def _empty(length: int) -> Array:
    try:
        return np.empty(length, np.uint8)
    except ValueError:
        raise DataLossError(f"A rank has announced a message of {length} bytes") from None
