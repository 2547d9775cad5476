"""`Replica`: what a server reads."""

from collections.abc import Callable
from typing import NoReturn

from .. import _core
from .._arrays.tensor import Array, TensorLike
from .._naming import public
from .._tables import table_files
from .._tables.keyed import Container, HasVectors
from .._tables.schema import ValueSchema
from .._util import arguments
from .._util.arguments import PathLike
from . import pooling
from .pooling import Pooling


@public
class Replica(Container, HasVectors):
    """The vectors that an `EmbeddingTable` has published. It maps a full file, and holds only the
    deltas in memory.

    Parameters
    ----------
    path : str or os.PathLike
        A full file.
    verify : bool, default True
        Whether to check all of it against its checksums. Without that it opens at once, and
        damage can give wrong vectors.

    Raises
    ------
    DataLossError
        If the file is damaged, cut short, not a table, or too new for this release.

    Examples
    --------
    >>> table = EmbeddingTable("str", 2)
    >>> table.publish("v0.safetensors")
    0
    >>> replica = Replica("v0.safetensors")
    >>> table["oak"] = [1, 2]
    >>> table.publish("v1.safetensors")
    1
    >>> replica.apply("v1.safetensors")
    >>> replica["oak"]
    array([1., 2.], dtype=float32)
    """

    def __init__(self, path: PathLike, *, verify: bool = True) -> None:
        path = arguments.path(path)
        with table_files.reading(path):
            self._core: _core.Replica = _core.Replica.open(
                path, verify=table_files.verifies(verify), if_slow=_warner(path)
            )
        self._table_schema = ValueSchema(self._core.schema)

    def apply(self, path: PathLike, *, verify: bool = True) -> None:
        """Take the next delta, or any full file of the same key type and `dim`.

        Other threads see one version or the next. After an error the replica is as it was.

        Parameters
        ----------
        path : str or os.PathLike
            A file from `publish`.
        verify : bool, default True
            Whether to check a full file against its checksums. A delta is always checked.

        Raises
        ------
        FailedPreconditionError
            If a delta is repeated, early or of another chain.
        DataLossError
            If the file is damaged, cut short, not a table, or too new for this release.
        """
        path = arguments.path(path)
        with table_files.reading(path):
            self._core.apply(path, verify=table_files.verifies(verify), if_slow=_warner(path))

    @property
    def version(self) -> int:
        """The place in its chain of the last file taken: 0 for a full file."""
        return self._core.version

    def lookup(
        self, keys: TensorLike, *, pool: Pooling = None, weights: TensorLike = None
    ) -> Array:
        """What `EmbeddingTable.lookup` gave when the table published, bit for bit."""
        if pool is None and weights is None:
            vectors = self._core.lookup(keys, None)
            if vectors is not NotImplemented:
                return vectors
        keys, bags = pooling.read(self._table_schema, keys, pool, weights)
        return self._core.lookup(self._table_schema.key_argument(keys), bags)

    def __iter__(self) -> NoReturn:
        raise TypeError("Replica is not iterable; export() the table that publishes")

    __reversed__ = __iter__

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Replica cannot be copied or pickled; make another from the same files")

    def __repr__(self) -> str:
        return f"<Replica {self._table_schema}, {len(self)} entries, version {self.version}>"


def _warner(path: str) -> Callable[[], None]:
    """A warning may be an error, so it comes before the file is taken."""
    return lambda: table_files.warn_of_slow_mapping(path, "Publishing in full again")
