"""The file that says which shard files are the checkpoint in a folder."""

import hashlib
import json
import os
import re
from typing import NamedTuple

from .._errors import DataLossError
from .._util import atomic

NAME = "ndtable-checkpoint.json"
GENERATION = re.compile("generation-[0-9a-f]{16}")

_FORMAT, _VERSION = "ndtable.ShardedTable", 1
_MAX_BYTES = 16 << 20


class Manifest(NamedTuple):
    generation: str
    """The subfolder that holds the shard files."""
    checksums: list[str]
    """The checksum of each shard's file."""

    @property
    def digest(self) -> str:
        return hashlib.sha256("\n".join([self.generation, *self.checksums]).encode()).hexdigest()


def new_generation() -> str:
    return f"generation-{os.urandom(8).hex()}"


def write(folder: str, manifest: Manifest) -> None:
    fields = {"format": _FORMAT, "version": _VERSION, **manifest._asdict()}
    with (
        atomic.replacing(os.path.join(folder, NAME)) as temporary,
        open(temporary, "w", encoding="ascii", newline="\n") as file,
    ):
        file.write(json.dumps(fields | {"digest": manifest.digest}, indent=2) + "\n")


def read(folder: str) -> Manifest:
    path = os.path.join(folder, NAME)
    atomic.require_regular_file(path)
    with open(path, "rb") as file:
        text = file.read(_MAX_BYTES)
    damaged = DataLossError(f"The checkpoint's manifest is damaged ({path})")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        raise damaged from None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise DataLossError(f"The file is not the manifest of a sharded table ({path})")

    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise damaged
    if version > _VERSION:
        raise DataLossError(
            f"The checkpoint is too new: it has version {version}, and this ndtable reads up to "
            f"{_VERSION}; upgrade ndtable ({path})"
        )
    generation, checksums = fields.get("generation"), fields.get("checksums")
    if not (isinstance(generation, str) and GENERATION.fullmatch(generation)):
        raise damaged
    if not (isinstance(checksums, list) and checksums):
        raise damaged
    if not all(isinstance(checksum, str) and checksum.isascii() for checksum in checksums):
        raise damaged
    manifest = Manifest(generation, checksums)
    if fields.get("digest") != manifest.digest:
        raise damaged
    return manifest
