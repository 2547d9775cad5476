"""A NumPy model of published float16 and int8 rows, and the stored samples of those.

`python -m support.quantized FOLDER` writes the samples. Never write over a stored folder.
"""

import sys
from pathlib import Path

import numpy as np

import ndtable as nt

LARGEST = float(np.finfo(np.float32).max)


def int8_row(vector):
    """The codes, the scale and the bias, as docs/file-format.md specifies them."""
    numbers = vector.astype(np.float64)
    factor = 2 if np.ptp(numbers) > LARGEST else 1
    numbers /= factor
    bias, spread = np.float32(numbers.min()), np.ptp(numbers)
    scale = np.float32(spread / 255)
    if scale < np.finfo(np.float32).tiny and float(scale) * 255 < spread:
        scale = np.nextafter(scale, np.float32(1))
    with np.errstate(over="ignore"):
        while np.isinf((np.float32(255) * scale + bias) * np.float32(factor)):
            scale = np.nextafter(scale, np.float32(0))
    codes = np.rint(np.minimum((numbers - float(bias)) / (float(scale) or 1), 255))
    return codes.astype(np.uint8), scale if factor == 1 else -scale, bias


def rounded(vectors, dtype):
    """What a replica reads for a matrix of `vectors` that was published as `dtype`."""
    vectors = np.array(vectors, np.float32)
    if dtype != "int8":
        return vectors.astype(dtype).astype(np.float32)
    for vector in vectors:
        codes, scale, bias = int8_row(vector)
        vector[:] = (codes * abs(scale) + bias) * np.float32(2 if scale < 0 else 1)
    return vectors


def as_dict(keys, vectors):
    return dict(zip(keys.tolist(), vectors.tolist(), strict=True))


def expected_rows(table, dtype):
    keys, vectors = table.export()
    return as_dict(keys, rounded(vectors, dtype))


def versions(name):
    """The model `name`, its dtype and its tables, after each of three rounds of writes."""
    dtype = "float16" if name == "float16" else "int8"
    if name == "collection":
        model = nt.EmbeddingCollection({"user": "int64", "tags": "str"}, 5, pool={"tags": "mean"})
        tables = dict(model.tables)
    else:
        tables = {None: (model := nt.EmbeddingTable("int64", 5))}
    for step in range(3):
        for feature, table in tables.items():
            keys = np.arange(step * 3, step * 3 + 6)
            vectors = (keys[:, None] * np.arange(1, 6) % 11 - 4 + step) / 7
            if dtype == "int8":
                vectors[-1, :2] = -LARGEST, LARGEST
            keys = keys.astype(str) if feature == "tags" else keys
            table.insert(keys, vectors)
            table.remove(keys[:1])
        yield model, dtype, tables


NAMES = ["float16", "int8", "collection"]

if __name__ == "__main__":
    for name in NAMES:
        for number, (model, dtype, _) in enumerate(versions(name)):
            model.publish(Path(sys.argv[1], f"{name}-{number}.safetensors"), dtype=dtype)
