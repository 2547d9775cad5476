"""The modules read tensors on any device, wherever those are in their input."""

from collections import OrderedDict, UserDict, namedtuple

import pytest
import torch

import ndtable as nt
import ndtable.torch as ntt
from support.twins import DEVICES

pytestmark = pytest.mark.heavy

Pair = namedtuple("Pair", ["user", "item"])
PAIR = {"user": "int64", "item": "int64"}


class Elsewhere(torch.Tensor):
    """It stands in for a tensor on a GPU, whose values only `cpu` gives."""

    device = torch.device("cuda")

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def numpy(self, *_, **__):
        raise TypeError("It is not in main memory")

    __array__ = __dlpack__ = numpy


def on(device, values, dtype=torch.int64):
    tensor = torch.tensor(values, dtype=dtype)
    return tensor.as_subclass(Elsewhere) if device == "elsewhere" else tensor.to(device)


def embedding(key_dtype="int64"):
    return ntt.Embedding(key_dtype, 3, seed=0)


def bag():
    return ntt.EmbeddingBag("int64", 3, seed=0, mode="sum")


def collection(features=PAIR, **options):
    return ntt.EmbeddingCollection(features, 3, seed=0, **options)


def pooled():
    return collection(pool={"item": "sum"})


def columns(device):
    return {"user": on(device, [1, 2, 1]), "item": on(device, [5, 6, 7])}


def bags(device, dtype=torch.int64):
    return [on(device, row, dtype) for row in ([1, 2], [], [3])]


CALLS = {
    "a tensor": lambda at: (embedding(), on(at, [[1, 2], [2, 3]])),
    "a scalar": lambda at: (embedding(), on(at, 1)),
    "a list of rows": lambda at: (embedding(), [on(at, [1, 2]), on(at, [2, 3])]),
    "lists of scalars": lambda at: (embedding(), [[None, on(at, 1)], [2, on(at, 3)]]),
    "a dict of fields": lambda at: (embedding(PAIR), columns(at)),
    "an ordered dict of fields": lambda at: (embedding(PAIR), OrderedDict(columns(at))),
    "a tuple of fields": lambda at: (embedding(PAIR), tuple(columns(at).values())),
    "a named tuple of fields": lambda at: (embedding(PAIR), Pair(**columns(at))),
    "a list of records": lambda at: (embedding(PAIR), [{"user": on(at, 1), "item": on(at, 2)}]),
    "offsets": lambda at: (bag(), on(at, [1, 2, 3]), on(at, [0, 2])),
    "a list of bags": lambda at: (bag(), [[], None, *bags(at)]),
    "a list of weights": lambda at: (bag(), bags(at), None, bags(at, torch.float32)),
    "columns": lambda at: (collection(), columns(at)),
    "a mapping of columns": lambda at: (collection(), UserDict(columns(at))),
    "a matrix": lambda at: (collection(), on(at, [[1, 2], [2, 3]])),
    "a column of bags": lambda at: (pooled(), columns(at) | {"item": bags(at)}),
    "a crossed feature": lambda at: (collection({"both": PAIR}), columns(at)),
}


def jagged(rows):
    return torch.nested.nested_tensor(rows, layout=torch.jagged)


JAGGED_CALLS = {
    "bags": lambda at: (bag(), jagged(bags(at)), None, jagged(bags(at, torch.float32))),
    "learned weights": lambda at: (
        pooled(),
        columns(at) | {"item": jagged(bags(at))},
        {"item": jagged(bags(at, torch.float32)).requires_grad_()},
    ),
}


def outputs(call, device):
    """Before and after a step."""
    module, *arguments = call(device)
    optimizer = ntt.SGD(module.to("cpu" if device == "elsewhere" else device), 0.5)
    (before := module(*arguments)).square().sum().backward()
    optimizer.step()
    assert before.is_cuda == (device == "cuda")
    return before.cpu(), module.eval()(*arguments).cpu()


@pytest.mark.parametrize("device", ["elsewhere", *DEVICES[1:]])
@pytest.mark.parametrize("name", CALLS)
def test_each_form_gives_what_it_does_in_main_memory(name, device):
    torch.testing.assert_close(outputs(CALLS[name], device), outputs(CALLS[name], "cpu"))


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")
@pytest.mark.parametrize("name", JAGGED_CALLS)
def test_jagged_tensors_on_a_gpu(name):
    torch.testing.assert_close(*(outputs(JAGGED_CALLS[name], device) for device in DEVICES))


def test_a_table_still_refuses_them_after_a_module_has_raised():
    with pytest.raises(nt.DTypeError):
        embedding("str")(on("elsewhere", [1]))
    with pytest.raises(nt.InvalidArgumentError, match="move it to the CPU"):
        nt.Index("int64").add(on("elsewhere", [1]))
