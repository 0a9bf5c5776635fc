"""Mixed precision: products in 16 bits, and a loss scale that keeps small gradients from zero."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ferrule._core import checks, devices
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import HALVES, DType, bfloat16, checked, float16, float64, wide
from ferrule._modes import modes
from ferrule._ops.creation import full
from ferrule.optim._gradients import grads_by_kind, scale_all_, sum_of_squares
from ferrule.optim._optimizer import Optimizer

__all__ = ["GradScaler", "autocast"]

# The limits of normal float32 numbers. A scale of zero or infinity could never recover.
_SMALLEST_SCALE, _LARGEST_SCALE = 2.0**-126, 2.0**127
_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


@contextmanager
def autocast(
    device_type: DeviceLike, dtype: DType | None = None, enabled: bool = True
) -> Iterator[None]:
    """On this thread and device, runs products in `dtype`, and losses in float32.

    `dtype` is float16 or bfloat16: by default bfloat16 on the CPU, and float16 on CUDA. Use it as
    a `with` block or a decorator, round the forward pass and the loss.
    """
    before, device = modes.autocast, devices.device_type(device_type)
    chosen = {name: kind for name, kind in before if name != device}
    if enabled:
        if dtype is None:
            dtype = dict(before).get(device, bfloat16() if device == "cpu" else float16)
        chosen[device] = checked("autocast", dtype)
        if chosen[device].char not in HALVES:
            raise ValueError(f"autocast: dtype must be float16 or bfloat16, got {dtype}")
    modes.autocast = frozenset(chosen.items())
    try:
        yield
    finally:
        modes.autocast = before


def _are_finite(grads: list[Tensor]) -> bool:
    """One sum settles it, unless that overflows."""
    return math.isfinite(sum_of_squares(grads)[0].item()) or all(x.isfinite().all() for x in grads)


class GradScaler:
    """Scales the loss up before `backward`, and the gradients down before an optimiser's step.

    A step whose gradients overflowed is skipped, and the scale shrinks. After `growth_interval`
    good steps in a row, it grows. It serves any device, whatever `device` names.
    """

    def __init__(
        self,
        device: DeviceLike = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        devices.device_type(device)
        self._enabled = enabled
        self._set_state(init_scale, growth_factor, backoff_factor, growth_interval, 0)
        # Since the last update: for each optimiser, whether its gradients overflowed.
        self._unscaled: dict[Optimizer, bool] = {}
        self._stepped: set[Optimizer] = set()

    def _set_state(
        self, scale: float, growth: float, backoff: float, interval: int, good_steps: int
    ) -> None:
        if not (0 < scale < math.inf and growth > 1 > backoff > 0 and interval >= 1):
            raise ValueError(
                "GradScaler: expected scale > 0, growth_factor > 1, 0 < backoff_factor < 1 and "
                f"growth_interval >= 1, got {scale}, {growth}, {backoff} and {interval}"
            )
        self._scale, self._growth, self._backoff = float(scale), growth, backoff
        self._interval, self._good_steps = interval, good_steps

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def scale(self, outputs: Tensor) -> Tensor:
        """The loss times the current scale, in float32 or wider."""
        checks.floats("GradScaler.scale", outputs=outputs)
        if not self._enabled:
            return outputs
        dtype, device = wide(outputs.dtype), outputs.device
        factor = full((), self._scale, dtype=dtype, device=device)
        return outputs.to(dtype) * factor

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale. Call it first to clip them; else `step` does."""
        if not self._enabled:
            return
        if optimizer in self._unscaled:
            raise RuntimeError("GradScaler: these gradients are already unscaled; call update()")
        kinds = grads_by_kind(optimizer._parameters())
        if any(grads[0].dtype == float16 for grads in kinds):
            raise ValueError(
                "GradScaler: float16 gradients would underflow once unscaled; keep the "
                "parameters in float32 and use autocast"
            )
        scale_all_(kinds, full((), 1 / self._scale, dtype=float64))
        finite = all(map(_are_finite, kinds))
        self._unscaled[optimizer] = optimizer._agree_on_overflow(not finite)

    def step(self, optimizer: Optimizer) -> None:
        """Takes the optimiser's step, unless a gradient overflowed."""
        if self._enabled:
            if optimizer in self._stepped:
                raise RuntimeError("GradScaler: this optimiser has already stepped; call update()")
            if optimizer not in self._unscaled:
                self.unscale_(optimizer)
            self._stepped.add(optimizer)
            if self._unscaled[optimizer]:
                return
        optimizer.step()

    def update(self, new_scale: float | None = None) -> None:
        """Adapts the scale, or sets it. Call it once in each iteration, after every `step`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._set_state(float(new_scale), self._growth, self._backoff, self._interval, 0)
        elif not self._unscaled:
            raise RuntimeError("GradScaler: call step() before update()")
        elif any(self._unscaled.values()):
            self._scale, self._good_steps = max(self._scale * self._backoff, _SMALLEST_SCALE), 0
        elif self._good_steps + 1 >= self._interval:
            self._scale, self._good_steps = min(self._scale * self._growth, _LARGEST_SCALE), 0
        else:
            self._good_steps += 1
        self._unscaled.clear()
        self._stepped.clear()

    def state_dict(self) -> dict[str, Any]:
        values = self._scale, self._growth, self._backoff, self._interval, self._good_steps
        return dict(zip(_STATE, values, strict=True))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if missing := [name for name in _STATE if name not in state_dict]:
            raise ValueError(f"GradScaler: the state has no {', '.join(missing)}")
        self._set_state(*(state_dict[name] for name in _STATE))
