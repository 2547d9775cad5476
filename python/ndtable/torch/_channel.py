"""Bytes between the ranks of a process group.

They travel over a gloo group of their own: the given one may be NCCL, and its collectives must
come in one order on every rank, which those of `DistributedDataParallel` and ours would not.
"""

import struct
import uuid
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


class Channel:
    """It connects at its first use, for which it waits for every rank."""

    def __init__(self, group: Any) -> None:
        self.rank: int = group.rank()
        self.size: int = group.size()
        self.bytes_sent = 0
        prefixed = torch.distributed.PrefixStore  # type: ignore[attr-defined]
        self._store = prefixed("ndtable", group.get_group_store())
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
        kinds, lengths = zip(*map(_HEADER.unpack_from, frames), strict=True)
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
        # `new_group` would need the ranks outside this group too, and renumber the program's own.
        gloo = torch.distributed.ProcessGroupGloo
        self._gloo = gloo(self._store, self.rank, self.size, self._timeout)
        self._name = self._store.compare_set("name", "", uuid.uuid4().hex).decode()
        return self._gloo


def _empty(length: int) -> Array:
    try:
        return np.empty(length, np.uint8)
    except ValueError:
        raise DataLossError(f"A rank has announced a message of {length} bytes") from None
