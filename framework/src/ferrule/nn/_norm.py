"""Normalisation. `axis` names the dimension that holds the channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, float32, float64, int64
from ferrule._layout import Shape
from ferrule._ops import norm
from ferrule._ops.creation import zeros
from ferrule.nn import init
from ferrule.nn._module import Module
from ferrule.nn._parameter import blank, check_sizes


class _Affine(Module):
    def __init__(
        self, shape: Shape, weight: bool, bias: bool, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = blank(shape, device, dtype) if weight else None
        self.bias = blank(shape, device, dtype) if weight and bias else None

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _Tracking(_Affine):
    _ranks: ClassVar[tuple[int, ...]]
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats", "axis")
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
        axis: int = 1,
    ) -> None:
        """The result has the input's shape. In training, the moments are those of the batch.

        Args:
            num_features: C.
            eps: Is added to the variance.
            momentum: The share of each batch in the running statistics. With None, all count
                equally.
            affine: Whether each channel has a trained `weight` and `bias`.
            track_running_stats: Keeps `running_mean` and `running_var`, which are used after
                `eval()`.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
            bias: False leaves the bias out.
            axis: The dimension of the channels.
        """
        check_sizes(type(self).__name__, num_features=num_features)
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum, self.axis = num_features, eps, momentum, axis
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": zeros(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        for name, buffer in self._own_buffers():
            init.constant_(buffer, name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        checks.tensors(type(self).__name__, input=input)
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: expected an input with "
                f"{' or '.join(map(str, self._ranks))} dimensions, got shape {input.shape}"
            )


class _BatchNorm(_Tracking):
    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        count = self.num_batches_tracked if self.training and self.track_running_stats else None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None:
            momentum = 1 / (count + 1).to(float64 if input.dtype == float64 else float32)
        frozen = self.training and not self.track_running_stats
        mean, var = (None, None) if frozen else (self.running_mean, self.running_var)
        own = self.training or mean is None
        out = norm.batch_norm(
            input, mean, var, self.weight, self.bias, own, momentum, self.eps, axis=self.axis
        )
        if count is not None:
            norm.count_batch(count)
        return out


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (N, C, D, H, W)."""

    _ranks = (5,)


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
        axis: int = 1,
    ) -> None:
        """The result has the input's shape.

        Args:
            num_features: C.
            eps: Is added to the variance.
            momentum: The share of each batch in the running statistics.
            affine: Whether each channel has a trained `weight` and `bias`.
            track_running_stats: Keeps `running_mean` and `running_var`, which are used after
                `eval()`.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
            bias: False leaves the bias out.
            axis: The dimension of the channels.
        """
        settings = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *settings, bias=bias, axis=axis)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        x = input.unsqueeze(0) if input.ndim == self._ranks[0] else input
        own = self.training or not self.track_running_stats
        state = self.running_mean, self.running_var, self.weight, self.bias
        out = norm.instance_norm(x, *state, own, self.momentum or 0.0, self.eps, axis=self.axis)
        return out if x is input else out.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sequence in (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image in (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each volume in (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)


class GroupNorm(_Affine):
    """Normalises each group of neighbouring channels in each example."""

    _shown = ("num_groups", "num_channels", "eps", "affine", "axis")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
        axis: int = 1,
    ) -> None:
        """It takes (N, C, ...), and the result has that shape.

        Args:
            num_groups: How many groups share the channels.
            num_channels: C.
            eps: Is added to the variance.
            affine: Whether each channel has a trained `weight` and `bias`.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
            bias: False leaves the bias out.
            axis: The dimension of the channels.
        """
        check_sizes("GroupNorm", num_groups=num_groups, num_channels=num_channels)
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine, self.axis = eps, affine, axis
        self._check_groups(num_channels)
        self.reset_parameters()

    def _check_groups(self, channels: int) -> None:
        if not self.num_groups or channels % self.num_groups:
            raise ValueError(
                f"GroupNorm: {channels} channels cannot be split into {self.num_groups} groups"
            )

    def forward(self, input: Tensor) -> Tensor:
        return norm.group_norm(
            input, self.num_groups, self.weight, self.bias, self.eps, axis=self.axis
        )


class LayerNorm(_Affine):
    """Normalises over the last dimensions, or else those from `axis`, which have this shape."""

    _shown = ("normalized_shape", "eps", "elementwise_affine", "axis")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        axis: int | None = None,
    ) -> None:
        """The result has the input's shape.

        Args:
            normalized_shape: The sizes of the dimensions to normalise over.
            eps: Is added to the variance.
            elementwise_affine: Whether there is a trained `weight` and `bias` of that shape.
            bias: False leaves the bias out.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
            axis: The first of those dimensions, if they are not the last.
        """
        shape = checks.shape("LayerNorm", (normalized_shape,))
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.eps, self.axis = eps, axis
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return norm.layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps, axis=self.axis
        )


class RMSNorm(_Affine):
    """Divides by the root mean square over the last dimensions, which have this shape."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        """The result has the input's shape.

        Args:
            normalized_shape: The sizes of the last dimensions.
            eps: Is added to the mean square. By default, the epsilon of the dtype computed in.
            elementwise_affine: Whether there is a trained `weight` of that shape.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        shape = checks.shape("RMSNorm", (normalized_shape,))
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return norm.rms_norm(input, self.normalized_shape, self.weight, self.eps)
