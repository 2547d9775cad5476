"""Random tensor operations on the parameters of a table and of its dense twin."""

import copy
import inspect
import random

import torch
from torch import nn

import ndtable as nt
import ndtable.torch as ntt
from support.twins import ROWS, Twin

VIEWS = [
    lambda p: p,
    lambda p: p.data,
    lambda p: p.detach(),
    lambda p: p.data.detach().cpu(),
    lambda p: p.detach().to(torch.float32).contiguous().data,
]


def set_data(parameter, value):
    parameter.data = value


def set_grad(parameter, value):
    parameter.grad = value


# Each takes a parameter, a view of it, and a view of the same parameter of another model.
ON_VALUES = [
    lambda p, v, w: v.copy_(w),
    lambda p, v, w: v.copy_(w.clone()),
    lambda p, v, w: v.copy_(v),
    lambda p, v, w: set_data(p, w.detach().clone()),
    lambda p, v, w: set_data(p, v.detach()),
    lambda p, v, w: set_data(p, 0.5 * v + 0.5 * w),
    lambda p, v, w: v.mul_(0.5),
    lambda p, v, w: v.add_(w, alpha=0.1),
    lambda p, v, w: v.lerp_(w, 0.5),
    lambda p, v, w: v.clamp_(-0.1, 0.1),
    lambda p, v, w: v.__iadd__(1),
    lambda p, v, w: v.__setitem__(..., 1),
    lambda p, v, w: v.view(-1).mul_(2),
    lambda p, v, w: v.T.mul_(2),
    lambda p, v, w: v.zero_(),
    lambda p, v, w: nn.init.constant_(v, 0.3),
    lambda p, v, w: v.copy_(torch.ones_like(v)),
    lambda p, v, w: torch.neg(w, out=v),
    lambda p, v, w: torch._foreach_mul_([v], 0.5),
    lambda p, v, w: torch._foreach_copy_([v], [w]),
    lambda p, v, w: v.detach().numpy().fill(0),
    lambda p, v, w: v.norm(),
    lambda p, v, w: v.clone().abs().max(),
    lambda p, v, w: (v - w).square().sum(),
    lambda p, v, w: torch.tensor(v.tolist()).sum(),
    lambda p, v, w: nn.utils.parameters_to_vector([v]).sum(),
    lambda p, v, w: torch.tensor(torch.equal(v, p)),
    lambda p, v, w: torch.tensor(torch.equal(v.clone(), p)),
    lambda p, v, w: torch.tensor(torch.allclose(v, w)),
]
ON_GRADIENTS = [
    lambda p, v, w: p.grad.mul_(0.5),
    lambda p, v, w: p.grad.data.div_(3),
    lambda p, v, w: p.grad.detach().clamp_(-0.2, 0.2),
    lambda p, v, w: p.grad.data.zero_(),
    lambda p, v, w: p.grad.add_(v, alpha=0.5),
    lambda p, v, w: p.grad.add_(p.grad.clone()),
    lambda p, v, w: p.grad.mul_(v.norm() / p.grad.norm().clamp(min=1e-3)),
    lambda p, v, w: set_grad(p, p.grad.sign()),
    lambda p, v, w: set_grad(p, p.grad + 0.1 * v),
    lambda p, v, w: set_grad(p, torch.zeros_like(v)),
    lambda p, v, w: set_grad(p, None),
    lambda p, v, w: p.grad.norm(),
    lambda p, v, w: nn.utils.clip_grad_norm_([p], 0.3, "inf"),
    lambda p, v, w: torch.optim.SGD([p], 0.1).step(),
]


class Side:
    def __init__(self, side, mode, wrap):
        self.twin, other = Twin(side, mode, "SGD"), Twin(side, mode, "SGD")
        for one in (self.twin, other, other):
            one.model(one.keys_of(torch.arange(ROWS).view(-1, 2))).backward()
            one.step()
            one.model.zero_grad()
        self.other, self.wrapped, self.kept = other.model, wrap(self.twin.model), None
        (self.parameter,) = self.twin.model.first.parameters()

    def backward(self):
        self.wrapped(self.twin.batch()).backward()

    def step(self):
        self.twin.step()
        self.twin.model.zero_grad(set_to_none=False)

    def keep_gradient(self):
        self.kept = copy.deepcopy(self.parameter.grad)

    def restore_gradient(self):
        self.parameter.grad = copy.deepcopy(self.kept)

    def add_kept_gradient(self):
        if self.kept is not None and self.parameter.grad is not None:
            self.parameter.grad += self.kept

    def operate(self, operation, ours, theirs):
        (other,) = self.other.first.parameters()
        with torch.no_grad():
            result = operation(self.parameter, ours(self.parameter), theirs(other))
        return result if isinstance(result, torch.Tensor) and not result.ndim else None


def check_sequence(seed, wrap=lambda model: model):
    """Returns how many operations the table followed, and how many it refused."""
    rng, refused, length = random.Random(seed), 0, 25
    mode = rng.choice([None, "sum", "mean"])
    ours, theirs = Side("table", mode, wrap), Side("dense", mode, wrap)
    assert ntt.dense_parameters(ours.twin.model.first) == []
    for _ in range(length):
        name = rng.choices(
            [
                "operate",
                "backward",
                "step",
                "keep_gradient",
                "restore_gradient",
                "add_kept_gradient",
            ],
            [10, 5, 3, 1, 1, 1],
        )[0]
        arguments = []
        if name == "operate":
            has_gradient = ours.parameter.grad is not None and theirs.parameter.grad is not None
            operations = ON_GRADIENTS if has_gradient and rng.random() < 0.6 else ON_VALUES
            arguments = [rng.choice(operations), *rng.choices(VIEWS, k=2)]
        print(seed, name, *(inspect.getsource(one).strip() for one in arguments))  # for a failure
        try:
            got = getattr(ours, name)(*arguments)
        except nt.Error:
            refused += 1  # and so nothing may have changed
        else:
            torch.testing.assert_close(got, getattr(theirs, name)(*arguments), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(ours.twin.weights(), theirs.twin.weights(), atol=1e-4, rtol=1e-4)
    return length - refused, refused
