"""What is special to the tensors and dtypes of PyTorch, JAX and TensorFlow."""

import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable import lookup, optim
from support.table_checks import NUMBERS, array, entries


def test_a_tensor_of_any_library_on_another_device():
    class OnCuda:
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(nt.InvalidArgumentError, match="move it to the CPU"):
        nt.Index("int64").add(OnCuda())


@pytest.mark.heavy
def test_dtype_arguments():
    import jax.numpy as jnp
    import tensorflow as tf
    import torch

    for library in (torch, jnp, tf):
        for name in NUMBERS:
            table = nt.HashTable(library.int32, getattr(library, name))
            assert (table.key_dtype, table.value_dtype) == (np.int32, array([], name).dtype)
    assert nt.Index(tf.string).key_dtype == np.dtype(bytes)
    assert nt.Index(tf.quint16).key_dtype == np.uint16
    assert nt.Index(torch.qint8).key_dtype == np.int8
    for dtype in (torch.float8_e5m2, jnp.float8_e5m2, tf.resource):
        with pytest.raises(nt.DTypeError):
            nt.HashTable("int64", dtype)


@pytest.mark.heavy
def test_torch_views_and_parameters():
    import torch

    matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    conjugate = torch.complex(matrix, matrix).conj()
    for values in (
        torch.nn.Parameter(matrix),
        matrix.T,
        matrix.bfloat16().T,
        matrix[:1].expand(2, 2),
        conjugate,
        conjugate.imag,
    ):
        table = nt.HashTable.from_arrays(torch.arange(4)[::2], values)
        assert entries(table) == list(zip([0, 2], values.tolist(), strict=True))
    assert table.lookup(torch.tensor(9), torch.tensor(5, dtype=torch.bfloat16)).tolist() == [5, 5]


@pytest.mark.heavy
def test_out_must_not_overlap_a_torch_input():
    import torch

    for keys in (torch.arange(4), torch.arange(4).reshape(2, 2).T):
        out = keys.numpy().ravel("K").reshape(keys.shape)
        with pytest.raises(nt.InvalidArgumentError, match="overlap"):
            nt.HashTable("int64", "int64").lookup(keys, out=out)


@pytest.mark.heavy
def test_torch_tensors_that_cannot_be_read():
    import torch

    table = nt.HashTable("int64", "float32")
    elsewhere = torch.zeros(2, dtype=torch.int64, device="meta")
    for keys in (elsewhere, [elsewhere]):
        with pytest.raises(nt.InvalidArgumentError, match=r"on meta; move it .* tensor\.cpu\(\)"):
            table.lookup(keys)
    with pytest.raises(nt.InvalidArgumentError, match="dense"):
        table.lookup(torch.arange(2).to_sparse())
    with pytest.raises(nt.DTypeError, match="float8"):
        table.insert([1], torch.zeros(1, dtype=torch.float8_e5m2))


@pytest.mark.heavy
def test_tensorflow_variables_scalars_and_quantized_tensors():
    import tensorflow as tf

    assert nt.Index("int64").add(tf.Variable([5, 6, 5])).tolist() == [0, 1, 0]
    assert nt.Index("str").add(tf.Variable(["a", "b"])).tolist() == [0, 1]
    table = nt.HashTable.from_arrays(tf.constant("z\0"), tf.constant(-3, tf.qint8))
    assert (entries(table), table.value_dtype) == ([(b"z\0", -3)], np.int8)


@pytest.mark.heavy
def test_tensorflow_tensors_that_are_not_dense():
    import tensorflow as tf

    for keys in (tf.ragged.constant([[1], [2, 3]]), tf.sparse.from_dense([1, 0])):
        with pytest.raises(nt.InvalidArgumentError, match="dense"):
            nt.Index("int64").add(keys)


@pytest.mark.heavy
def test_a_traced_tensor_has_no_values():
    import jax
    import tensorflow as tf

    index = nt.Index("int64")
    for traced in (jax.jit(index.lookup), tf.function(index.lookup, autograph=False)):
        with pytest.raises(nt.InvalidArgumentError, match="eagerly"):
            traced(np.arange(2))


@pytest.mark.heavy
@pytest.mark.parametrize("autograph", [False, True])
def test_inside_a_tensorflow_function(autograph):
    import tensorflow as tf

    index, variable = nt.Index("int64"), tf.Variable([1, 2])

    def of_a_variable(_):
        return index.lookup(variable)

    def of_a_list(keys):
        return index.lookup([keys[0]])

    for function in (index.lookup, of_a_variable, of_a_list):
        with pytest.raises(nt.InvalidArgumentError, match="eagerly"):
            tf.function(function, autograph=autograph)(tf.constant([1, 2]))


@pytest.mark.heavy
@pytest.mark.parametrize("transform", ["vmap", "grad", "functionalize"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("start", [0, 1])
def test_inside_a_torch_transform(transform, dtype, start):
    import torch

    transformed = getattr(torch.func, transform)(lambda values: nt.serialize_tensor(values[start:]))
    with pytest.raises(nt.InvalidArgumentError, match="eagerly"):
        transformed(torch.ones(2, 2, dtype=getattr(torch, dtype)))


@pytest.mark.heavy
def test_a_real_tensor_inside_a_torch_transform():
    import torch

    table, keys, one = nt.HashTable.from_arrays([7], [3.0]), torch.tensor([7]), torch.ones(1)

    def scaled(by):
        return lambda values: (values * table[by].item()).sum()

    assert torch.func.vmap(scaled(keys))(one) == torch.func.functionalize(scaled(keys))(one) == 3
    assert torch.func.grad(scaled(keys.numpy()))(one) == 3
    with pytest.raises(nt.InvalidArgumentError, match="NumPy array beforehand"):
        torch.func.grad(scaled(keys))(one)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
def test_a_masked_torch_tensor_has_nulls():
    import torch

    keys = torch.masked.masked_tensor(torch.tensor([7, 8, 9]), torch.tensor([True, False, True]))
    assert nt.Index("int64").add(keys, null_id=-1).tolist() == [0, -1, 1]


@pytest.mark.heavy
def test_a_torch_subclass_without_memory_is_named():
    import torch
    from torch.testing._internal.two_tensor import TwoTensor

    with pytest.raises(nt.InvalidArgumentError, match="A TwoTensor has no values"):
        nt.Index("int64").add(TwoTensor(torch.arange(3), torch.arange(3))[1:])


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize("stored", ["bfloat16", "float32"])
@pytest.mark.parametrize("given", ["bfloat16", "float32"])
def test_under_torch_compile(stored, given):
    import torch

    table = nt.HashTable("int64", stored)

    def step(keys, values):
        table.insert(keys, values * 2)
        table.accumulate(keys.int(), list(values))
        table.accumulate(range(100), values[0])
        return values + 1

    torch.compiler.reset()
    compiled = torch.compile(step, backend="eager")
    for size in range(2, 14):  # more often than it will compile one function
        table.clear()
        compiled(torch.arange(size), torch.full((size,), 1.5, dtype=getattr(torch, given)))
        assert entries(table) == [(key, 6 if key < size else 1.5) for key in range(100)]


def use_from_arrays(keys, values):
    return nt.HashTable.from_arrays(keys, values).export()


def use_strings(keys, _):
    table, words = nt.HashTable("int64", "str"), nt.string_join([["a", "b"], "x"], packed=True)
    table.insert(keys, words)
    return table[keys], nt.hash_bucket(words, 9), nt.Index(str).add(words)


def use_a_hash_table(keys, values):
    table = nt.HashTable("int64", values.dtype, value_shape=2)
    table.import_values(keys, values)
    table.insert(keys, values)
    table.accumulate(keys, values)
    table.remove(keys[:1])
    out = table.lookup(keys.int(), values, out=table[keys])
    return out, table.contains(keys), keys[1] in table, table.value_dtype, table.default


def use_an_index(keys, _):
    index = nt.Index(keys.dtype, key_shape=2)
    ids = index.add(keys)
    return index[keys], index.keys_at(ids), index.remove(keys)


def use_an_embedding_table(keys, values):
    table, bags = nt.EmbeddingTable("int64", 2), nt.Ragged(keys, keys.new_tensor([0, 1, 2]))
    table.insert(keys, values)
    table.update(keys, values, optim.SGD(lr=1))
    table.update(bags, values, optim.SGD(lr=1), pool="sum", weights=values[0])
    return table[keys], table.lookup(bags, pool="sum", weights=values[0])


def use_a_ragged(_, values):
    rows = nt.Ragged(values).map(lambda _: values.ravel() * 2)
    return rows.values, rows.offsets, pickle.loads(pickle.dumps(rows)).tolist()


def use_a_pool(keys, values):
    kinds = [nt.TypeShape(values.dtype, [2], batch_input=mode) for mode in (False, True)]
    pool = nt.ConstantPool(kinds)
    ids = pool.make_constant(0, values[0]), pool.make_constant_serialized(0, bytes(4))
    return pool.gather(keys.new_tensor(ids)), pool.gather([pool.batch_input(1, 1)], values)


def use_the_functions(keys, values):
    return (
        nt.list_diff(values[0], values[1]),
        nt.list_diff([], values[1]),
        nt.parse_tensor(nt.serialize_tensor(values), values.dtype),
        nt.decode_raw(bytes(4), values.dtype),
    )


def use_the_static_tables(keys, values):
    table = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), values[0])
    vocabulary = lookup.StaticVocabularyTable(lookup.KeyValueTensorInitializer(keys, keys), 1)
    return table.lookup(keys + 1, values), table.default_value, vocabulary[keys + 1]


def use_the_writable_tables(keys, values):
    mutable = lookup.MutableHashTable(keys.dtype, values.dtype, values[0])
    dense = lookup.DenseHashTable(keys.dtype, values.dtype, values[0], keys[0] - 1, keys[0] - 2)
    for table in (mutable, dense):
        table.insert(keys, values)
        table.import_values(*table.export())
        table.remove(keys[:1])
    return mutable.lookup(keys, values), dense.lookup(keys, values), dense.export()


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:::torch")
@pytest.mark.parametrize(
    "use",
    [
        use_from_arrays,
        use_strings,
        use_a_hash_table,
        use_an_index,
        use_an_embedding_table,
        use_a_ragged,
        use_a_pool,
        use_the_functions,
        use_the_static_tables,
        use_the_writable_tables,
    ],
)
def test_every_call_gives_the_same_under_torch_compile(use):
    import torch

    keys, values = torch.tensor([7, 8]), torch.tensor([[1, 2], [2, 4]], dtype=torch.bfloat16)
    torch.compiler.reset()
    assert repr(torch.compile(use, backend="eager")(keys, values)) == repr(use(keys, values))
