"""What `to_static` puts in the place of our modules.

They use only operations that ONNX has, and never branch on a size that may vary between calls.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch

from .. import _core
from .._arrays.tensor import Array
from .._embeddings.features import Features, check_names
from .._embeddings.pooling import Pooling
from .._errors import DTypeError, InvalidArgumentError
from .._naming import public_in
from .._util.arguments import shape_text

_INTEGERS = frozenset(
    getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
_UNEQUAL_ROWS = "The rows of the weights must be as long as those of the keys"


def _no_attribute(kind: str, name: str, kept: str) -> AttributeError:
    return AttributeError(
        f"After to_static a {kind} has only {kept}, and no {name!r}. Keep what the model needs of "
        "it in an attribute of your own, and look up by calling the module"
    )


@public_in("ndtable.torch", "_StaticTable")
class StaticTable(torch.nn.Module):
    """The keys in order, as the bits of int64, and their vectors, followed by a row of zeros."""

    sorted_keys: torch.Tensor
    vectors: torch.Tensor
    key_shape = ()

    def __init__(self, keys: Array, vectors: Array) -> None:
        super().__init__()
        self.key_dtype, self.dim = keys.dtype, vectors.shape[1]
        self._count, self._is_uint64 = len(keys), bool(keys.dtype == np.uint64)
        keys = keys.astype(np.int64, copy=False)
        order, rows = np.argsort(keys), np.zeros((len(keys) + 1, self.dim), np.float32)
        np.take(vectors, order, axis=0, out=rows[:-1], mode="clip")  # "raise" would copy `out`
        # A search needs a key to end at. In an empty table that one has the row of zeros.
        keys = keys[order] if len(keys) else np.zeros(1, np.int64)
        self.register_buffer("sorted_keys", torch.from_numpy(keys))
        self.register_buffer("vectors", torch.from_numpy(rows))

    def __len__(self) -> int:
        return self._count

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise _no_attribute("table", name, "dim, key_dtype, key_shape and len") from None

    def extra_repr(self) -> str:
        return f"{self.key_dtype} -> float32[{self.dim}], {self._count} entries"

    def forward(self, keys: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        """The vectors of integer keys of any shape, as float32, times any `weights`."""
        wanted = keys.to(self.sorted_keys.device, torch.int64)
        # A binary search of fixed depth, as ONNX has no `searchsorted`.
        position, span = torch.zeros_like(wanted), self._count
        while span > 1:
            middle, span = position + span // 2, span - span // 2
            position = torch.where(_take(self.sorted_keys, middle) <= wanted, middle, position)
        is_found = _take(self.sorted_keys, position) == wanted
        if (keys.dtype == torch.uint64) != self._is_uint64:
            is_found = is_found & (wanted >= 0)  # or -1 would pass for 2**64 - 1
        rows = torch.where(is_found, position, self._count)
        vectors = torch.nn.functional.embedding(rows, self.vectors).float()
        if weights is None:
            return vectors
        # A key without a row adds nothing, even with a weight that is not finite.
        return vectors * torch.where(is_found, weights.to(vectors), 0)[..., None]


def _take(vector: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """`vector[positions]`, as one Gather in ONNX."""
    return torch.embedding(vector[:, None], positions)[..., 0]


class StaticModule(torch.nn.Module):
    """Like the original, it pools in float32 and then rounds to the module's dtype."""

    _like: torch.Tensor


@public_in("ndtable.torch", "_StaticEmbedding")
class StaticEmbedding(StaticModule):
    table: StaticTable

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        vectors: torch.Tensor = self.table(_integers(keys, "Keys"))
        return vectors.to(self._like.dtype)


@public_in("ndtable.torch", "_StaticEmbeddingBag")
class StaticEmbeddingBag(StaticModule):
    table: StaticTable
    mode: Pooling
    include_last_offset: bool

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}"

    def forward(
        self,
        keys: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if per_sample_weights is not None and self.mode != "sum":
            raise InvalidArgumentError("per_sample_weights are only for mode='sum'")
        if offsets is None:
            keys, offsets = _bags(keys)
        else:
            keys, offsets = _integers(keys, "Keys"), _integers(offsets, "Offsets").long()
            if offsets.ndim != 1:
                raise InvalidArgumentError(f"offsets must be a vector, not {_shape(offsets)}")
            if not self.include_last_offset:
                offsets = torch.cat([offsets, offsets.new_full((1,), keys.numel())])
        pooled = _pool(self.table, keys, offsets, self.mode, per_sample_weights)
        return pooled.to(self._like.dtype)


@public_in("ndtable.torch", "_StaticFeatures")
class StaticFeatures:
    """What a model may read of its collection."""

    def __init__(self, features: Features, tables: list[StaticTable]) -> None:
        indices = zip(features.names, features.table_indices, strict=True)
        self.tables = {name: tables[index] for name, index in indices}
        self.slices, self.output_dim = dict(features.slices), features.output_dim
        self._pool = dict(features.pool)

    def __getattr__(self, name: str) -> NoReturn:
        raise _no_attribute("collection", name, "tables, slices and output_dim")


@public_in("ndtable.torch", "_StaticEmbeddingCollection")
class StaticEmbeddingCollection(StaticModule):
    collection: StaticFeatures

    def forward(
        self,
        batch: Mapping[str, torch.Tensor] | torch.Tensor,
        weights: Mapping[str, torch.Tensor | None] | None = None,
    ) -> torch.Tensor:
        names = list(self.collection.tables)
        weights = {} if weights is None else check_names("weights", weights, names)
        parts: list[torch.Tensor] = []
        for name, column in zip(names, _columns(batch, names), strict=True):
            try:
                parts.append(self._look_up(name, column, weights.get(name)))
                if (rows := parts[-1].shape[0]) != parts[0].shape[0]:
                    raise InvalidArgumentError(
                        f"Its column has {rows} rows, but that of {names[0]!r} has {len(parts[0])}"
                    )
            except (DTypeError, InvalidArgumentError) as error:
                raise type(error)(f"Feature {name!r}: {error}") from None
        return torch.cat(parts, 1).to(self._like.dtype)

    def _look_up(self, name: str, column: Any, weights: torch.Tensor | None) -> torch.Tensor:
        table, pool = self.collection.tables[name], self.collection._pool.get(name)
        if weights is not None and pool != "sum":
            raise InvalidArgumentError(f"weights are only for pool='sum', not for pool={pool!r}")
        if _tensor(column, "Keys").ndim != (1 if pool is None else 2):
            item = "one key, unless pool names the feature" if pool is None else "a list of keys"
            raise InvalidArgumentError(
                f"Each row of its column must hold {item}, but the column is {_shape(column)}"
            )
        if pool is not None:
            return _pool(table, *_bags(column), pool, weights)
        vectors: torch.Tensor = table(_integers(column, "Keys"))
        return vectors


def _columns(batch: object, names: list[str]) -> list[Any]:
    if isinstance(batch, Mapping):
        for name in names:
            if name not in batch:
                raise InvalidArgumentError(f"Feature {name!r} has no column in the batch")
        return [batch[name] for name in names]
    if not isinstance(batch, torch.Tensor):
        raise DTypeError(
            "After to_static a batch must be a dict of tensors or an integer matrix, "
            f"not a {type(batch).__name__}"
        )
    if _integers(batch, "A matrix").ndim != 2 or batch.shape[1] != len(names):
        raise InvalidArgumentError(
            f"A matrix must have a column for each of the {len(names)} features, "
            f"but is {_shape(batch)}"
        )
    return [batch[:, number] for number in range(len(names))]


def _bags(keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The keys of bags that came without offsets, and the offsets of a jagged tensor."""
    if _tensor(keys, "Keys").layout == torch.jagged:
        jagged: Any = keys.contiguous()
        return _integers(jagged.values(), "Keys"), jagged.offsets().long()
    if _integers(keys, "Keys").ndim < 2:
        raise InvalidArgumentError("Flat keys need offsets, which say where each bag begins")
    return keys, None


def _pool(
    table: StaticTable,
    keys: torch.Tensor,
    offsets: torch.Tensor | None,
    mode: Pooling,
    weights: torch.Tensor | None,
) -> torch.Tensor:
    """A vector for each run between two `offsets` or, with none, along the last axis."""
    if offsets is not None and keys.ndim != 1:
        raise InvalidArgumentError(f"Keys with offsets must be flat, not {_shape(keys)}")
    weights = None if weights is None else _weights(weights, keys, offsets)
    vectors: torch.Tensor = table(keys, weights)
    if offsets is None:
        sums, lengths = (
            vectors.sum(keys.ndim - 1),
            keys.new_full((1,), keys.shape[-1], dtype=torch.int64),
        )
    else:
        sums, lengths = _sum_runs(vectors, offsets.to(vectors.device))
    return sums / lengths.clamp(min=1).to(sums)[..., None] if mode == "mean" else sums


def _sum_runs(vectors: torch.Tensor, offsets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sum and the length of each run. ONNX's own `embedding_bag` is a loop over the bags."""
    count, bags = vectors.shape[0], offsets.shape[0] - 1
    if not torch.compiler.is_compiling():
        _core.check_offsets(offsets.cpu().contiguous().numpy(), int(count))
    lengths = offsets[1:] - offsets[:-1]
    # An exported graph cannot raise. For wrong offsets it scatters out of bounds, which fails.
    faults = (lengths < 0).sum() + (offsets[0] != 0) + (offsets[-1] != count)
    starts = torch.where(faults == 0, offsets, count + 1)
    marks = offsets.new_zeros(count + 1).scatter_add(0, starts, torch.ones_like(starts))
    bag_of_key = marks.cumsum(0)[:count] - 1
    sums = vectors.new_zeros(bags, vectors.shape[1])
    return sums.scatter_add(0, bag_of_key[:, None].expand_as(vectors), vectors), lengths


def _weights(
    weights: torch.Tensor, keys: torch.Tensor, offsets: torch.Tensor | None
) -> torch.Tensor:
    """One weight a key, given in the keys' own form or flat, in the shape of `keys`."""
    if _tensor(weights, "Weights").is_complex():
        raise DTypeError(f"Weights must be real numbers, not {weights.dtype}")
    if weights.layout == torch.jagged:
        jagged: Any = weights.contiguous()
        lengths = jagged.offsets().diff().cpu()
        expected = (
            lengths.new_full((keys.shape[:-1].numel(),), keys.shape[-1])
            if offsets is None
            else offsets.diff().cpu()
        )
        if (weights := jagged.values()).numel() and not torch.equal(lengths, expected):
            raise InvalidArgumentError(_UNEQUAL_ROWS)
    elif offsets is not None and weights.ndim == 2:  # rows that happen to be even
        is_wrong = (offsets[1:] - offsets[:-1] != weights.shape[1]).any()
        if not torch.compiler.is_compiling() and is_wrong:
            raise InvalidArgumentError(_UNEQUAL_ROWS)
        # An exported graph cannot raise, so it reads out of bounds, which fails.
        weights = weights[None].index_select(0, is_wrong.to(weights.device).long()[None]).flatten()
    if weights.shape != ((keys.numel(),) if weights.ndim == 1 else keys.shape):
        raise InvalidArgumentError(
            f"Expected a weight for each of the keys {_shape(keys)}, not weights {_shape(weights)}"
        )
    return weights if weights.ndim == keys.ndim else weights.reshape(keys.shape)


def _tensor(given: object, name: str) -> torch.Tensor:
    if not isinstance(given, torch.Tensor) or isinstance(given, torch.masked.MaskedTensor):
        raise DTypeError(
            f"{name} must be a plain tensor after to_static, not a {type(given).__name__}"
        )
    return given


def _integers(given: object, name: str) -> torch.Tensor:
    tensor = _tensor(given, name)
    if tensor.layout != torch.strided:
        raise DTypeError(f"{name} must be a dense tensor, not one of layout {tensor.layout}")
    if tensor.dtype not in _INTEGERS and tensor.numel():  # `torch.tensor([])` is of floats
        raise DTypeError(f"{name} must be of an integer dtype, not {tensor.dtype}")
    return tensor


def _shape(tensor: torch.Tensor) -> str:
    return f"of shape {shape_text(tuple(tensor.shape))}"
