"""Starting and calling the shards. Nothing else touches Ray."""

import contextlib
import os
import pickle
import random
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .._errors import Error, FailedPreconditionError, ResourceExhaustedError, UnavailableError
from .._naming import public_in
from .._util import processes
from ._shard import Shard, closed_error

Calls: TypeAlias = Iterable[tuple[int, tuple[Any, ...]]]
"""The number of each shard that is to be called, and its arguments."""


@public_in("ndtable.distributed", "_Actors")
class Actors:
    """The Ray actors of one table, by shard number. Messages name its class as `owner`."""

    def __init__(self, owner: str, count: int) -> None:
        ray = _running_ray(owner)
        nodes = _nodes(ray)
        pinned_to = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        # A restarted shard would be empty, and a retried call could accumulate twice.
        actor = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)(Shard)
        # Ray ignores a soft affinity for an actor that reserves nothing, and picks at random.
        places = [pinned_to(nodes[shard % len(nodes)], soft=False) for shard in range(count)]
        self.owner, self.count = owner, count
        self.identity = os.urandom(16)
        """An id that all the copies of a handle share."""
        self.handles = [actor.options(scheduling_strategy=place).remote() for place in places]
        self._connection: tuple[str, str] | None = _connection(ray)
        """None while the handles are still pickled."""
        _ALL.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.__getstate__()
        return _allocate, (type(self), self.owner, _are_live(state[-1])), state

    def __getstate__(self) -> tuple[str, int, bytes, list[Any]]:
        if self.handles:
            self._connected_ray()  # Ray aborts the process if it pickles a handle it does not know
        # A worker of a pool that raises while it unpickles its task leaves the pool waiting.
        handles = list(map(pickle.dumps, self.handles)) if processes.is_sending() else self.handles
        return self.owner, self.count, self.identity, handles

    def __setstate__(self, state: tuple[str, int, bytes, list[Any]]) -> None:
        self.owner, self.count, self.identity, self.handles = state
        self._connection = None
        _ALL.add(self)
        if _are_live(self.handles):
            self._connection = _connection(_running_ray(self.owner))

    def check_open(self) -> None:
        if not self.handles:
            raise closed_error()
        _refuse_fork(self.owner)

    def run(self, function: Callable[..., Any], calls: Calls) -> dict[int, Any]:
        """Call `function`, such as `HashTable.insert`, on the tables of some shards."""
        return self.submit(function, calls)()

    def submit(self, function: Callable[..., Any], calls: Calls) -> Callable[[], dict[int, Any]]:
        """As `run`, but it returns at once, with a function that waits for the answers."""
        return self._submit("run", ((shard, (function, *arguments)) for shard, arguments in calls))

    def submit_once(
        self, token: str, function: Callable[..., Any], calls: Calls
    ) -> Callable[[], dict[int, Any]]:
        """As `submit`, but a shard passes over a call whose `token` it has had already."""
        return self._submit(
            "run_once", ((shard, (token, function, *rest)) for shard, rest in calls)
        )

    def run_all(
        self,
        function: Callable[..., Any],
        arguments: Callable[[int], tuple[Any, ...]] = lambda _: (),
    ) -> list[Any]:
        calls = ((shard, arguments(shard)) for shard in range(self.count))
        return list(self.run(function, calls).values())

    def call(self, method: str, calls: Calls) -> dict[int, Any]:
        """Call a method of `Shard` on some at once. Each starts while the next call is prepared.

        Even if one fails, this waits for the others, so that no write lands after the error.
        """
        return self._submit(method, calls)()

    def _submit(self, method: str, calls: Calls) -> Callable[[], dict[int, Any]]:
        self.check_open()
        ray = self._connected_ray()
        if not (handles := self.handles):  # another thread has closed the table
            raise closed_error()
        pending, failures = {}, dict[int, Exception]()
        try:
            for shard, arguments in calls:
                try:
                    pending[shard] = getattr(handles[shard], method).remote(*arguments)
                except ray.exceptions.RayError as error:
                    failures[shard] = error
        except Exception:
            ray.wait(list(pending.values()), num_returns=len(pending))
            raise
        finally:
            del handles  # or a traceback would keep the actors of a closed table alive
        return lambda: self._wait(ray, pending, failures)

    def _wait(
        self, ray: Any, pending: dict[int, Any], failures: dict[int, Exception]
    ) -> dict[int, Any]:
        answers = {}
        for shard, answer in pending.items():
            try:
                answers[shard] = ray.get(answer)
            except ray.exceptions.RayError as error:
                failures[shard] = error
        if failures:
            raise self._explain(ray, failures) from failures[min(failures)]
        return answers

    def close(self) -> None:
        """Free the shards' tables, and let go of the actors.

        Ray ends an actor when nothing refers to it. Until then it tells other copies of the handle
        that the table is closed, whereas a killed one would be reported as lost.
        """
        if self.handles:
            _refuse_fork(self.owner)
        with contextlib.suppress(FailedPreconditionError, UnavailableError):
            self.call("close", ((shard, ()) for shard in range(self.count)))
        self.handles = []

    def kill(self) -> None:
        """End the actors of a table that no one has been given."""
        handles, self.handles = self.handles, []
        with contextlib.suppress(FailedPreconditionError, UnavailableError):
            for handle in handles:
                self._connected_ray().kill(handle)

    def _connected_ray(self) -> Any:
        """The module, if this process is still connected as it was when it got the handles."""
        ray = _running_ray(self.owner)
        if self._connection is None:
            self.handles = [
                pickle.loads(handle) if isinstance(handle, bytes) else handle
                for handle in self.handles
            ]
            self._connection = _connection(ray)
        if _connection(ray) != self._connection:
            raise UnavailableError(
                "This handle is from before ray.shutdown(), so its shards are lost or out of "
                f"reach. {self.owner}.load recovers the last checkpoint."
            )
        return ray

    def _explain(self, ray: Any, failures: dict[int, Any]) -> BaseException:
        """The one error to raise: being closed comes first, and then a loss."""
        kinds = ray.exceptions
        raised: list[BaseException] = []
        lost = []
        for shard, failure in sorted(failures.items()):
            error = failure.cause if isinstance(failure, kinds.RayTaskError) else failure
            if isinstance(error, FailedPreconditionError):
                return error
            if isinstance(error, Error):
                raised.append(error)
            elif isinstance(error, kinds.ObjectStoreFullError | kinds.OutOfDiskError | MemoryError):
                raised.append(ResourceExhaustedError(f"No room for shard {shard}'s part: {error}"))
            elif isinstance(error, kinds.RayError):
                lost.append(shard)
            else:
                raised.append(error)
        if not lost:
            return raised[0]
        subject = "Shard {} of {} is" if len(lost) == 1 else "Shards {} of {} are"
        return UnavailableError(
            f"{subject.format(', '.join(map(str, lost)), self.count)} lost or out of reach. "
            f"{self.owner}.load recovers the last checkpoint."
        )


# A forked child must keep the handles that it inherits. If it dropped one, Ray would say so on the
# parent's connection, and end the parent's shards.
_ALL = weakref.WeakSet[Actors]()
_INHERITED: list[list[Any]] = []
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: _INHERITED.extend(one.handles for one in _ALL))


def _are_live(handles: list[Any]) -> bool:
    return bool(handles) and not isinstance(handles[0], bytes)


@public_in("ndtable.distributed", "_allocate_actors")
def _allocate(cls: type[Actors], owner: str, has_live_handles: bool) -> Actors:
    """The first step of unpickling, since Ray would hang on the handles before `__setstate__`."""
    if has_live_handles:
        _refuse_fork(owner)
    return cls.__new__(cls)


def _refuse_fork(owner: str) -> None:
    """Ray's threads do not survive a fork, so a call would wait for them for ever."""
    if processes.has_inherited_ray:
        raise FailedPreconditionError(
            f"A {owner} cannot be used in a process that was forked after ray.init(), such as a "
            "DataLoader worker. Use it in the parent or in a Ray task, or start the workers with "
            "'spawn' and have each call ray.init(address=...)."
        )


def _running_ray(owner: str) -> Any:
    """The module. Left to itself, Ray would start a local cluster at the first call."""
    import ray

    _refuse_fork(owner)
    if not ray.is_initialized():
        raise FailedPreconditionError(
            f"{owner} needs a running Ray. Call ray.init() first, to start or join a cluster."
        )
    return ray


def _connection(ray: Any) -> tuple[str, str]:
    """What each `ray.init()` changes: a new cluster has new nodes, and an old one a new job."""
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _nodes(ray: Any) -> list[str]:
    """The ids of the nodes to use, shuffled so that small tables do not all pick the same."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    working = [node for node in alive if node["Resources"].get("CPU")]  # heads often offer none
    ids = [node["NodeID"] for node in working or alive]
    random.SystemRandom().shuffle(ids)
    return ids
