"""Reaching into the shards of a table on Ray, and a stand-in for Ray."""

import os
import pickle
import signal
import time

from ndtable.distributed._actors import Actors
from ndtable.distributed._shard import Shard, closed_error


class ActorsInProcess(Actors):
    """Shards in this process. What they take and give is pickled, as Ray would."""

    shards = {}  # noqa: RUF012

    def __init__(self, owner, count):
        self.__setstate__((owner, count, os.urandom(16), list(range(count))))
        self.shards[self.identity] = [Shard() for _ in range(count)]

    def __getstate__(self):
        return self.owner, self.count, self.identity, self.handles

    def __setstate__(self, state):
        self.owner, self.count, self.identity, self.handles = state
        self.sent = []

    def _submit(self, method, calls):
        if not self.handles:
            raise closed_error()
        answers = {}
        for shard, arguments in calls:
            self.sent.append((shard, _copied(arguments)))
            call = getattr(self.shards[self.identity][shard], method)
            answers[shard] = _copied(call(*self.sent[-1][1]))
        return lambda: answers

    def kill(self):
        self.handles = []


def _copied(value):
    return pickle.loads(pickle.dumps(value))


def in_shard(table, shard, function):
    import ray

    return ray.get(table._actors.handles[shard].__ray_call__.remote(function))


def nodes_of(table):
    import ray

    return [
        in_shard(table, shard, lambda _: ray.get_runtime_context().get_node_id())
        for shard in range(table.num_shards)
    ]


def has_ended(pid):
    for _ in range(600):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return True
        time.sleep(0.1)
    return False


def kill(table, shard):
    pid = in_shard(table, shard, lambda _: os.getpid())
    os.kill(pid, signal.SIGKILL)
    assert has_ended(pid)
