"""Checkpoint folders.

Each save fills a new subfolder, its generation, and then replaces the manifest to point there.
Up to that moment the previous checkpoint is untouched.
"""

import contextlib
import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._embeddings.embedding_table import EmbeddingTable
from .._errors import DataLossError, FailedPreconditionError
from .._loading import table_of
from .._tables import table_files
from .._tables.base import Table
from .._tables.hash_table import HashTable
from .._util import atomic, file_locks
from . import _manifest
from ._manifest import Manifest
from ._routing import overlapping

_LOCK_NAME = ".ndtable-checkpoint.lock"
_LOAD_ATTEMPTS = 5
_GONE = {errno.ENOENT, errno.ESTALE}  # NFS gives the second for an open file that is deleted
if sys.platform == "win32":
    _GONE.add(errno.EACCES)  # for a file that is being deleted or renamed


class ShardFile(NamedTuple):
    path: str
    checksum: str
    number: int
    file_count: int

    def load(self) -> Table:
        loaded, _ = table_files.read(self.path, mmap=False, verify=True)
        table_files.require_same_file(self.path, self.checksum, loaded.checksum)
        return table_of(loaded)

    def template(self) -> HashTable | EmbeddingTable:
        """The file's table without its entries, none of which are read."""
        header = table_files.read_header(self.path)
        table_files.require_same_file(self.path, self.checksum, header.checksum)
        if not isinstance(template := table_of(header), HashTable | EmbeddingTable):
            raise DataLossError(f"The file is not a shard of a table ({self.path})")
        return template

    def insert_shard(self, table: Table, shard: int, count: int, budget: int) -> None:
        """Insert the entries that belong to `shard`, reading about `budget` bytes at a time."""
        # The totals of `stats` belong to no key, so the first shard that reads them takes them.
        with_totals = shard == overlapping(self.number, self.file_count, count)[0]
        with table_files.reading(self.path):
            found = table._core.insert_shard(
                self.path, shard=shard, shard_count=count, budget=budget, with_totals=with_totals
            )
        table_files.require_same_file(self.path, self.checksum, found)


def digest(checksums: list[str]) -> str:
    """An id of a checkpoint that depends only on the contents of its files."""
    return hashlib.sha256("\n".join(checksums).encode()).hexdigest()


def write_shard(table: Table, path: str) -> str:
    """Save `table`, and give the file's checksum."""
    try:
        table.save(path)
    except OSError as error:
        if error.errno is None or not os.path.exists(path):
            raise
        # Its message says that the new file is in place, but the checkpoint will not be.
        raise OSError(error.errno, os.strerror(error.errno), os.path.dirname(path)) from None
    return table_files.read_header(path).checksum


def save(folder: str, count: int, write: Callable[[list[str]], list[str]]) -> None:
    """Commit a checkpoint. `write` has the shards save to these paths, and gives the checksums."""
    _make_folder(folder)
    with _locked(folder):
        generation, replaced = _manifest.new_generation(), _current_generations(folder)
        if replaced or not os.path.lexists(os.path.join(folder, _manifest.NAME)):
            _remove_all_but(folder, replaced, [])  # or saves that are killed could fill the disk
        try:
            _make_folder(os.path.join(folder, generation))
            _manifest.write(folder, _fill(folder, generation, count, write))
        except BaseException:
            if not _may_be_current(folder, generation):
                shutil.rmtree(os.path.join(folder, generation), ignore_errors=True)
            raise
        with contextlib.suppress(OSError):  # it has been saved, whatever is left over
            _remove_all_but(folder, [generation], replaced)


def load(folder: str, read: Callable[[Table, list[ShardFile]], None]) -> None:
    """Give `read` an empty table like the saved one, and the files; again if a save takes those."""
    for attempt in range(1, _LOAD_ATTEMPTS + 1):
        # A retry blocks saves, or they could delete its files every time.
        with _holding_back_saves(folder) if attempt > 1 else contextlib.nullcontext():
            try:
                files = _files_of(folder, _manifest.read(folder))
                return read(_joint_template(files), files)
            except OSError as error:
                if error.errno not in _GONE or attempt == _LOAD_ATTEMPTS:
                    raise


def _current_generations(folder: str) -> list[str]:
    """The one that the manifest names, if that can be read."""
    try:
        return [_manifest.read(folder).generation]
    except (OSError, ValueError):
        return []


def _remove_all_but(folder: str, kept: list[str], known: list[str]) -> None:
    """No other save is under way, so the rest were replaced, or left by a process that died."""
    with contextlib.suppress(PermissionError):
        known = os.listdir(folder)
    for name in known:
        if name not in kept and _manifest.GENERATION.fullmatch(name):
            atomic.sync_folder(folder)  # or a crash could bring back a manifest that names it
            shutil.rmtree(os.path.join(folder, name), ignore_errors=True)


def _fill(
    folder: str, generation: str, count: int, write: Callable[[list[str]], list[str]]
) -> Manifest:
    try:
        manifest = Manifest(generation, write(_paths(folder, generation, count)))
        _joint_template(_files_of(folder, manifest))  # to see from here what the shards wrote
    except FileNotFoundError as error:
        raise FailedPreconditionError(
            f"{folder} must be on a file system that this process and every shard share"
        ) from error
    return manifest


def _joint_template(files: list[ShardFile]) -> Table:
    """An empty table like the one that the files make up. This checks every header."""
    templates = [file.template() for file in files]
    for file, template in zip(files, templates, strict=True):
        if _signature(template) != _signature(templates[0]):
            raise DataLossError(f"The file is a shard of another table ({file.path})")
    trained = [template for template in templates if isinstance(template, EmbeddingTable)]
    if not trained:
        return templates[0]
    # A save can fall between the parts of an update, and then finds some shards a step ahead.
    latest = max(trained, key=lambda template: template.step)
    latest.max_rows = sum(template.max_rows or 0 for template in trained) or None
    return latest


def _signature(table: HashTable | EmbeddingTable) -> object:
    return type(table), table._table_schema.key, table._table_schema.value


def _paths(folder: str, generation: str, count: int) -> list[str]:
    names = (f"shard-{shard:05}-of-{count:05}.safetensors" for shard in range(count))
    return [os.path.join(folder, generation, name) for name in names]


def _files_of(folder: str, manifest: Manifest) -> list[ShardFile]:
    paths = _paths(folder, manifest.generation, len(manifest.checksums))
    files = enumerate(zip(paths, manifest.checksums, strict=True))
    return [ShardFile(path, checksum, number, len(paths)) for number, (path, checksum) in files]


def _may_be_current(folder: str, generation: str) -> bool:
    """Whether a save that raised may have committed first."""
    try:
        return _manifest.read(folder).generation == generation
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return False
    except OSError:
        return True


def _make_folder(folder: str) -> None:
    """Make a folder and its parents, durably."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if parent != folder:  # on Windows the drive itself may be missing
            _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        atomic.sync_folder(parent)


def _locked(folder: str, *, shared: bool = False) -> contextlib.AbstractContextManager[None]:
    """Wait for any save to `folder` and, unless `shared`, for loads that hold those back."""
    return file_locks.locked(os.path.join(folder, _LOCK_NAME), shared=shared)


@contextlib.contextmanager
def _holding_back_saves(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a copy of a checkpoint may have no lock to take
            stack.enter_context(_locked(folder, shared=True))
        yield
