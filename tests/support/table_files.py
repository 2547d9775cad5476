"""Changing table files, as an accident or a later release would."""

import json
import re

import numpy as np

import ndtable as nt


def data_start(content):
    return 8 + int.from_bytes(content[:8], "little")


def header_of(content):
    return json.loads(content[8 : data_start(content)])


def tensors_of(content):
    """The bytes of each tensor."""
    data, header = content[data_start(content) :], header_of(content)
    del header["__metadata__"]
    return {name: data[slice(*info["data_offsets"])] for name, info in header.items()}


def edited(content, edit):
    header = header_of(content)
    edit(header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[data_start(content) :]


def edit_header(path, edit):
    path.write_bytes(edited(path.read_bytes(), edit))


def seal(header):
    """Gives `header` the checksum that docs/file-format.md specifies."""
    metadata = header["__metadata__"]
    keys = ["format", "version", "class"]
    for column in ("key", "stamp", "state", "value"):
        keys += [f"{column}_dtype", f"{column}_shape"]
    keys += ["entries", "rows", "lookup", "training", "delta", "key_fields", "quantized"]
    lines = [f"{key}={metadata[key]}\n" for key in keys if key in metadata]
    for name, info in sorted(header.items()):
        if not name.startswith(("index.", "__")):
            shape = json.dumps(info["shape"], separators=",:")
            lines.append(f"{name} {info['dtype']} {shape} {metadata[f'checksum.{name}']}\n")
    # A file has the XXH3 of each of its tensors.
    hasher = nt.HashTable.from_arrays([0], np.frombuffer("".join(lines).encode(), "u1")[None])
    metadata["header_checksum"] = header_of(hasher.to_bytes())["__metadata__"]["checksum.values"]


def overwrite(path, tensor, start, new):
    """Writes `new` in place, from the byte `start` of `tensor`, which may count from its end."""
    content = path.read_bytes()
    place = range(*header_of(content)[tensor]["data_offsets"])
    with path.open("r+b") as file:
        file.seek(data_start(content) + place[start])
        file.write(new)


def without_totals(file):
    """All that `file` holds but for the totals of `stats`, which older samples lack."""
    metadata = header_of(file)["__metadata__"]
    if "training" in metadata:
        metadata["training"] = re.sub(r'"totals":{.*?}', "", metadata["training"])
        del metadata["header_checksum"]
    return metadata, tensors_of(file)
