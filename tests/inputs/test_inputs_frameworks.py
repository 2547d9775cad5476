"""What is special to the tensors and dtypes of PyTorch, JAX and TensorFlow."""

import numpy as np
import pytest

import ndtable as nt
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
def test_inside_a_torch_transform(transform, dtype):
    import torch

    transformed = getattr(torch.func, transform)(lambda values: nt.serialize_tensor(values + 1))
    with pytest.raises(nt.InvalidArgumentError, match="eagerly"):
        transformed(torch.ones(2, 2, dtype=getattr(torch, dtype)))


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
