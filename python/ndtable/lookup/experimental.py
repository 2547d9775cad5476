"""The two mutable classes, under the names that TensorFlow gives them."""

from ._mutable import DenseHashTable, MutableHashTable

__all__ = ["DenseHashTable", "MutableHashTable"]
