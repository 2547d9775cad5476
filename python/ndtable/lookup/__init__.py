"""The classes of `tf.lookup`, so that eager TensorFlow code ports with few changes.

>>> init = nt.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
>>> nt.lookup.StaticHashTable(init, default_value=-1).lookup(["b", "z"])
array([ 2, -1])
"""

from . import experimental
from ._initializers import KeyValueTensorInitializer, TextFileIndex, TextFileInitializer
from ._interface import LookupInterface
from ._mutable import DenseHashTable, MutableHashTable
from ._static import StaticHashTable, StaticVocabularyTable

__all__ = [
    "DenseHashTable",
    "KeyValueTensorInitializer",
    "LookupInterface",
    "MutableHashTable",
    "StaticHashTable",
    "StaticVocabularyTable",
    "TextFileIndex",
    "TextFileInitializer",
    "experimental",
]
