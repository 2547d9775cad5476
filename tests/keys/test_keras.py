"""The ids of Keras, TensorFlow and a tokenizer, from the calls and from the manual's recipes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ndtable as nt
from support.manual import run_page
from support.paths import ROOT

rng = np.random.default_rng(0)
INTEGERS = np.concatenate([rng.zipf(1.3, 3000) % 500 - 250, [0, -1, 2**62, -(2**63), 2**63 - 1]])
WORDS = np.array([f"{number}{'é' * (number % 70)}" for number in INTEGERS.tolist()] + [""], object)


@pytest.mark.parametrize("form", [list, np.int8, pa.array, pd.Categorical])
def test_integers_are_hashed_as_their_text(form):
    numbers = [-128, 0, 127, 0]
    assert (
        nt.hash_bucket(form(numbers), 2**40).tolist()
        == nt.hash_bucket(list(map(str, numbers)), 2**40).tolist()
    )
    assert nt.hash_bucket(2**64 - 1, 2**40) == nt.hash_bucket(str(2**64 - 1), 2**40)


def test_a_known_cross():
    assert nt.hash_cross(["a", 1], 2**63 - 1) == 2928842892298887678
    columns = pa.array(["a", "b", "a"]).dictionary_encode(), np.int8([-1, 2, -1])
    crosses = nt.hash_cross(columns, 2**40).tolist()
    assert crosses == nt.hash_cross([[b"a", b"b", b"a"], [-1, 2, -1]], 2**40, hash_key=0).tolist()
    assert crosses != nt.hash_cross(columns[::-1], 2**40).tolist()


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ([], nt.InvalidArgumentError, "at least one"),
        ("ab", nt.DTypeError, "list of columns"),
        ([[1, 2], [1]], nt.InvalidArgumentError, r"column 1 has \[1\]"),
        ([[1], [None]], nt.InvalidArgumentError, "Column 1 at position 0 is null"),
        ([[1], [0.5]], nt.DTypeError, "Column 1 must be strings or integers, not float64"),
        ([[True]], nt.DTypeError, "not bool"),
        ([["a", 1]], nt.DTypeError, "position 1"),
    ],
)
def test_a_bad_cross(columns, error, message):
    with pytest.raises(error, match=message):
        nt.hash_cross(columns, 5)


@pytest.mark.heavy
class TestAgainstKeras:
    @pytest.fixture(scope="class")
    @classmethod
    def recipes(cls, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("recipes"))
            return run_page(ROOT / "docs" / "recipes.md")

    @pytest.mark.parametrize("bins", [1, 1000, 2**40])
    def test_hashing_and_crossing(self, bins):
        import keras
        import tensorflow as tf

        words = tf.constant(WORDS[:-1].tolist())
        for column in (words, INTEGERS, INTEGERS.astype("int32")):
            assert (
                nt.hash_bucket(column, bins).tolist()
                == keras.layers.Hashing(bins)(column).numpy().tolist()
            )
        for columns in ((words, INTEGERS), (INTEGERS.astype("int32"), words, INTEGERS[::-1])):
            theirs = keras.layers.HashedCrossing(bins)(list(map(tf.constant, columns)))
            assert nt.hash_cross(columns, bins).tolist() == theirs.numpy().tolist()
        theirs = tf.sparse.cross_hashed([words[:, None]] * 2, bins, hash_key=99).values
        assert nt.hash_cross([words] * 2, bins, hash_key=99).tolist() == theirs.numpy().tolist()

    @pytest.mark.parametrize("max_tokens", [None, 100])
    @pytest.mark.parametrize("slots", [1, 3])
    @pytest.mark.parametrize(
        ("tokens", "mask"), [(WORDS, None), (WORDS, ""), (INTEGERS, None), (INTEGERS, 0)]
    )
    def test_the_lookup_layers(self, recipes, tokens, mask, slots, max_tokens):
        import keras
        import tensorflow as tf

        is_text = tokens is WORDS
        cls, unknown = (
            (keras.layers.StringLookup, "[UNK]") if is_text else (keras.layers.IntegerLookup, -1)
        )
        options = {"num_oov_indices": slots, "mask_token": mask}
        layer, seen = cls(max_tokens=max_tokens, **options), tokens[-2000:]
        layer.adapt(tf.constant(seen.tolist(), tf.string if is_text else tf.int64))
        vocabulary = recipes["adapt"](seen, unknown, mask, slots, max_tokens)
        ids = recipes["encode"](vocabulary, tokens, mask, slots)
        assert (
            ids.tolist()
            == layer(tf.constant(tokens.tolist(), tf.string if is_text else tf.int64))
            .numpy()
            .tolist()
        )
        inverse = cls(vocabulary=layer.get_vocabulary(), invert=True, **options)
        theirs = [word.decode() if is_text else word for word in inverse(ids).numpy().tolist()]
        assert vocabulary.keys_at(ids, unknown).tolist() == theirs

    def test_ragged_and_sparse_keys(self):
        import tensorflow as tf

        keys, ids = ["oak", "elm"], tf.constant([0, 1], tf.int64)
        ragged = tf.ragged.constant([["elm"], [], ["ash", "oak"]])
        sparse = tf.sparse.from_dense([["", "elm"], ["ash", ""]])
        for make in (
            lambda lookup: lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, ids), -1),
            lambda lookup: lookup.StaticHashTable(
                lookup.KeyValueTensorInitializer(keys, keys), "?"
            ),
            lambda lookup: lookup.StaticVocabularyTable(
                lookup.KeyValueTensorInitializer(keys, ids), 9
            ),
        ):
            ours, theirs = make(nt.lookup), make(tf.lookup)
            assert ours[ragged].to_list() == theirs.lookup(ragged).to_list()
            got, wanted = ours[sparse], theirs.lookup(sparse)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            assert np.array_equal(tf.sparse.to_dense(got), tf.sparse.to_dense(wanted))

        vectors = nt.lookup.MutableHashTable("str", "float32", [1, 2])
        assert vectors[tf.ragged.constant([[["a"], []], []])].to_list() == [[[[1, 2]], []], []]
        with pytest.raises(nt.InvalidArgumentError, match="not scalars"):
            vectors.lookup(sparse)

    def test_gpt2(self):
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("openai-community/gpt2", "vocab.json")
        vocabulary = dict(sorted(json.loads(Path(path).read_bytes()).items()))  # not by id
        index = nt.Index.from_keys(vocabulary.keys(), vocabulary.values())
        assert index[["Hello", "Ġworld", "<|endoftext|>"]].tolist() == [15_496, 995, 50_256]
        assert index[vocabulary.keys()].tolist() == list(vocabulary.values())
        assert index.keys_at(range(50_257)).tolist() == sorted(vocabulary, key=vocabulary.get)
