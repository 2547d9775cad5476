"""What the sharded tables have in common: a handle that checks calls and joins the answers."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays.tensor import Array, Flags, KeysOut, Tensor, TensorLike, Zones
from .._errors import DTypeError, Error
from .._inputs import rules
from .._naming import public_in
from .._tables.base import Table
from .._tables.keyed import Container
from .._tables.schema import ValueSchema
from .._util import arguments
from .._util.arguments import PathLike
from .._util.guards import uses_numpy
from . import _checkpoints
from ._actors import Actors
from ._checkpoints import ShardFile
from ._routing import Routes

_MAX_SHARDS = 65_536


@public_in("ndtable.distributed", "_Handle")
class Handle(Container):
    _NAME: ClassVar[str]
    _LOCAL: ClassVar[type[Any]]
    """The class of the table in each shard."""

    _table_schema: ValueSchema
    _agreed_zones: frozenset[Zones] = frozenset()
    """Those that the shards are known to hold. They never forget any."""

    def _start(self, template: Table, num_shards: int) -> None:
        """Start shards like `template`, which is an empty local table."""
        count = _shard_count(num_shards)
        self._configure(template, count)
        self._actors = Actors(self._NAME, count)
        try:
            self._fill(template, [])
        except BaseException:
            self._actors.kill()
            raise

    @classmethod
    def load(cls, folder: PathLike, *, num_shards: int | None = None) -> Self:
        """Start a new table from a :ref:`checkpoint <sharded checkpoints>`.

        Parameters
        ----------
        folder : str or os.PathLike
            A folder that `save` wrote. It may be read-only.
        num_shards : int, optional
            The number of shards to start. By default it is the number that was saved.

        Returns
        -------
        ShardedTable or ShardedEmbeddingTable
            A table of the class on which this is called.

        Raises
        ------
        FileNotFoundError
            If the manifest or a shard's file is missing.
        DataLossError
            If the manifest is damaged, foreign or too new, or a shard's file is damaged or swapped.
        DTypeError
            If the checkpoint is of the other class.
        UnavailableError
            If Ray has not yet noticed that a node is gone. Call it again.

        Examples
        --------
        >>> ShardedTable("str", "int64", num_shards=1).save("counts")
        >>> ShardedTable.load("counts", num_shards=2).num_shards
        2
        """
        wanted = None if num_shards is None else _shard_count(num_shards)
        table, started, folder = cls.__new__(cls), dict[int, Actors](), _absolute(folder)

        def read(template: Table, files: list[ShardFile]) -> None:
            if not isinstance(template, cls._LOCAL):
                raise DTypeError(
                    f"The checkpoint is not of a {cls._NAME}: "
                    f"each of its shards is of class {type(template).__name__} ({folder})"
                )
            count = wanted or len(files)
            table._configure(template, count)
            if count not in started:  # a second attempt need not wait for new processes
                started[count] = Actors(cls._NAME, count)
            table._actors = started[count]
            table._fill(template, files)

        try:
            _checkpoints.load(folder, read)
            del started[table.num_shards]
        finally:
            for unused in started.values():
                unused.kill()
        return table

    def _configure(self, template: Any, count: int) -> None:
        """Take the schema and the settings of `template`, if they suit `count` shards."""
        raise NotImplementedError

    def _fill(self, template: Table, files: list[ShardFile]) -> None:
        count = self.num_shards
        self._actors.call(
            "start", ((shard, (template, files, shard, count)) for shard in range(count))
        )

    @property
    def num_shards(self) -> int:
        """The number of Ray actors that hold the table."""
        return self._actors.count

    def __len__(self) -> int:
        return sum(self._actors.run_all(len))

    @uses_numpy
    def contains(self, keys: TensorLike) -> Flags:
        """Test whether each key is in the table. `key in table` tests one key.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.

        Returns
        -------
        numpy.ndarray
            Bools of shape `batch`.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not suit the table's dtype or key shape.

        Examples
        --------
        >>> table = ShardedTable("int64", "int64", num_shards=1)
        >>> table[7] = 70
        >>> table.contains([7, 9])
        array([ True, False])
        """
        routes = self._routes(keys)
        found = np.zeros(routes.batch, bool)
        for shard, hits in self._send(Table.contains, routes).items():
            routes.scatter(found, shard, hits, None)
        result: Flags = scalar_if_0d(found)
        return result

    @uses_numpy
    def remove(self, keys: TensorLike) -> int:
        """Remove the keys. Those that are absent are ignored.

        Parameters
        ----------
        keys : array_like
            Keys of shape `batch + key_shape`.

        Returns
        -------
        int
            The number of entries that were removed.

        Raises
        ------
        DTypeError, InvalidArgumentError
            If the keys do not suit the table's dtype or key shape.

        Examples
        --------
        >>> table = ShardedTable("int64", "int64", num_shards=1)
        >>> table[7] = 70
        >>> table.remove([7, 7, 9])
        1
        """
        return sum(self._send(Table.remove, self._routes(keys)).values())

    @uses_numpy
    def export(self) -> tuple[KeysOut, Array]:
        """Bring all the entries into the calling process, in no particular order.

        Returns
        -------
        keys : numpy.ndarray or dict
            The keys, of shape `(n,) + key_shape`. :ref:`records` are a dict of arrays.
        values : numpy.ndarray
            Their values or vectors.

        Examples
        --------
        >>> table = ShardedTable("int64", "int64", num_shards=1)
        >>> table[7] = 70
        >>> table.export()
        (array([7]), array([70]))
        """
        keys, values = zip(*self._actors.run_all(self._LOCAL.export), strict=True)
        if isinstance(keys[0], dict):
            columns = {name: np.concatenate([part[name] for part in keys]) for name in keys[0]}
            return columns, np.concatenate(values)
        return np.concatenate(keys), np.concatenate(values)

    def save(self, folder: PathLike) -> None:
        """Write a :ref:`checkpoint <sharded checkpoints>`, atomically replacing any in the folder.

        Parameters
        ----------
        folder : str or os.PathLike
            A folder that the caller and every node see at the same path. A relative path starts
            from the caller's working directory.

        Raises
        ------
        FailedPreconditionError
            If the nodes do not share the folder.
        OSError
            If the file system fails.

        Examples
        --------
        >>> import os
        >>> ShardedTable("str", "int64", num_shards=1).save("counts")
        >>> os.path.exists("counts/ndtable-checkpoint.json")
        True
        """
        self._actors.check_open()

        checksums: list[str] = []

        def write(paths: list[str]) -> list[str]:
            checksums[:] = self._actors.run_all(_checkpoints.write_shard, lambda n: (paths[n],))
            return checksums

        _checkpoints.save(_absolute(folder), self.num_shards, write)
        digest = _checkpoints.digest(checksums)
        with contextlib.suppress(Error):  # it has been saved, whatever has become of the shards
            self._actors.call("committed", enumerate((own, digest) for own in checksums))

    def close(self) -> None:
        """Free the table's entries, for every copy of the handle.

        Closing again does nothing. Any other call is then a `ndtable.FailedPreconditionError`, as
        is any call on another copy that reaches a shard. The emptied actors end once those copies
        are closed or dropped.

        Examples
        --------
        >>> table = ShardedTable("str", "int64", num_shards=1)
        >>> table.close()
        >>> table
        <ShardedTable str -> int64, 1 shards, closed>
        """
        self._actors.close()

    def __repr__(self) -> str:
        state = "" if self._actors.handles else ", closed"
        return f"<{type(self).__name__} {self._table_schema}, {self.num_shards} shards{state}>"

    def _routes(self, keys: TensorLike) -> Routes:
        self._actors.check_open()
        keys = self._table_schema.query(keys)
        self._check_zones(keys)
        return Routes(self._table_schema, keys, self.num_shards)

    def _check_zones(self, keys: Tensor) -> None:
        """Keys reach the shards without their zones, so the first shard answers for all."""
        if keys.zones and keys.zones not in self._agreed_zones:
            held = self._actors.run(_check_zones, [(0, (keys.zones,))])[0]
            if held and all(
                given in (None, own) for given, own in zip(keys.zones, held, strict=True)
            ):
                self._agreed_zones |= {keys.zones}

    def _note_zones(self, keys: Tensor) -> None:
        """Call just before a write. Of two callers that disagree, the first shard picks one."""
        if keys.zones and keys.zones not in self._agreed_zones:
            self._actors.run(_note_zones, [(0, (keys.zones,))])
            self._actors.run_all(_note_zones, lambda _: (keys.zones,))
            self._agreed_zones |= {keys.zones}

    def _routes_to_store(self, keys: Tensor) -> Routes:
        keys = keys.decoded()
        rules.check_storable(keys, self._table_schema.key)
        return Routes(self._table_schema, keys, self.num_shards)

    def _send(
        self,
        function: Callable[..., Any],
        routes: Routes,
        rest: Callable[[int], tuple[Any, ...]] = lambda _: (),
    ) -> dict[int, Any]:
        """Call `function` on the shards that have keys, with those keys and the `rest`."""
        calls = ((shard, (routes.keys(shard), *rest(shard))) for shard in routes.positions)
        return self._actors.run(function, calls)


def _check_zones(table: Table, zones: Zones) -> list[bool | None]:
    return table._core.check_zones(zones)


def _note_zones(table: Table, zones: Zones) -> None:
    table._core.note_zones(zones)


def scalar_if_0d(array: Array) -> Any:
    return array if array.ndim else array[()]


def _shard_count(num_shards: int) -> int:
    return arguments.integer("num_shards", num_shards, 1, _MAX_SHARDS)


def _absolute(folder: PathLike) -> str:
    """`folder` as the caller means it. The shards have working directories of their own."""
    return os.path.realpath(arguments.path(folder))
