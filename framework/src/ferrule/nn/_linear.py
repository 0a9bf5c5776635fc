"""Layers that are one matrix: to multiply by, or to look rows up in."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._ops.bags import embedding_bag
from ferrule._ops.embedding import embedding, padding_row
from ferrule._ops.linalg import linear
from ferrule.nn import init
from ferrule.nn._module import Module
from ferrule.nn._parameter import Parameter, blank, check_sizes, fill_uniformly


class Linear(Module):
    """input @ weight.T + bias."""

    _shown = ("in_features", "out_features")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        """(..., in_features) becomes (..., out_features).

        Args:
            in_features: The size of an input, and the columns of `weight`.
            out_features: The size of an output, and the rows of `weight`.
            bias: Whether a vector is added.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        super().__init__()
        check_sizes("Linear", in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), device, dtype)
        self.bias = blank((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Table(Module):
    _shown: ClassVar[tuple[str, ...]] = ("num_embeddings", "embedding_dim", "padding_idx")
    sparse = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        _weight: Parameter | None = None,
    ) -> None:
        """`weight` is (num_embeddings, embedding_dim), and starts normal.

        Args:
            num_embeddings: The integers are from 0 to one less than this.
            embedding_dim: The size of a vector.
            padding_idx: This row starts at zero, and gets no gradient.
            max_norm: A longer row is shrunk to this, in place, when it is used.
            norm_type: The p of that norm.
            scale_grad_by_freq: Divides a row's gradient by how often the input has it.
            sparse: Makes the gradient a COO tensor of only the rows that were used.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        super().__init__()
        check_sizes(
            name := type(self).__name__, num_embeddings=num_embeddings, embedding_dim=embedding_dim
        )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(name, padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = (num_embeddings, embedding_dim)
        self.weight = blank(shape, device, dtype) if _weight is None else _weight
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None, **options: Any
    ) -> Self:
        """A layer that shares the memory of `embeddings`, and trains it unless `freeze`."""
        checks.floats("from_pretrained", embeddings=embeddings)
        if embeddings.ndim != 2:
            raise RuntimeError(f"from_pretrained: expected a matrix, got shape {embeddings.shape}")
        rows, columns = embeddings.shape
        return cls(
            rows,
            columns,
            padding_idx=padding_idx,
            _weight=Parameter(embeddings, not freeze),
            **options,
        )

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])


class Embedding(_Table):
    """A trained vector for each integer: (...) becomes (..., embedding_dim)."""

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the `Embedding` of each bag of integers."""

    _shown = (*_Table._shown, "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        _weight: Parameter | None = None,
    ) -> None:
        """`weight` is (num_embeddings, embedding_dim), and starts normal.

        Args:
            num_embeddings: The integers are from 0 to one less than this.
            embedding_dim: The size of a vector.
            max_norm: A longer row is shrunk to this, in place, when it is used.
            norm_type: The p of that norm.
            scale_grad_by_freq: Divides a row's gradient by how often the input has it.
            mode: "sum", "mean" or "max".
            sparse: Makes the gradient a COO tensor of only the rows that were used.
            include_last_offset: Says that `offsets` ends with the length of the input.
            padding_idx: This integer is left out of every bag.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(
            num_embeddings, embedding_dim, *options, device=device, dtype=dtype, _weight=_weight
        )
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """A vector for each bag, as (bags, embedding_dim). That of an empty bag is zero.

        Args:
            input: Integers, with a bag in each row of a matrix, or all the bags in one vector.
            offsets: For a vector, where each bag starts.
            per_sample_weights: In mode "sum", a factor for each integer.
        """
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        more = per_sample_weights, self.include_last_offset, self.padding_idx
        return embedding_bag(input, self.weight, offsets, *options, *more)
