"""The built-in optimisers' common step, which updates many parameters with each kernel call."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ferrule._autograd.grad_mode import enable_grad
from ferrule._core.dispatch import dispatch
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, wide
from ferrule._layout import order_of
from ferrule._ops.creation import full
from ferrule.optim._optimizer import Group, Optimizer


class Batch(NamedTuple):
    """Parameters that have one group, device, dtype, step number and kind of gradient."""

    step: int
    parameters: list[Tensor]
    grads: list[Tensor]
    buffers: dict[str, list[Tensor]]


class BatchedOptimizer(Optimizer):
    @abstractmethod
    def _buffers(self, group: Group) -> dict[str, float]:
        """The name and first value of each tensor that is kept for a parameter."""

    @abstractmethod
    def _update(self, group: Group, batch: Batch) -> None: ...

    def _accepted(self, group: Group, grad: Tensor) -> Tensor:
        """The gradient as `_update` takes it."""
        if is_sparse(grad):
            raise RuntimeError(
                f"{self._name}: a gradient is sparse; give its parameter to SparseAdam, SGD or "
                "Adagrad"
            )
        return grad

    def _refuse_decay(self, group: Group) -> None:
        if group["weight_decay"]:
            raise RuntimeError(f"{self._name}: a sparse gradient cannot take weight_decay")

    def _next_step(self, state: dict[str, Any]) -> int:
        return int(state.get("step", 0)) + 1

    def _count(self, batch: Batch) -> None:
        for parameter in batch.parameters:
            self.state[parameter]["step"] = batch.step

    def step(self, closure: Callable[[], Tensor] | None = None) -> Any:
        """Updates each parameter that has a `grad`. Calls `closure` first, and returns its loss."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._check_options(group)
            for batch in self._batches(group):
                self._update(group, batch)
                self._count(batch)
        return loss

    def _batches(self, group: Group) -> list[Batch]:
        batches: dict[tuple[str, DType, int, bool], Batch] = {}
        names = self._buffers(group)
        for parameter in group["params"]:
            grad, array = parameter._grad, parameter._array
            if grad is None:
                continue
            if is_sparse(parameter):
                raise RuntimeError(
                    f"{self._name}: a parameter is sparse; train a dense one that holds its values"
                )
            grad, state = self._accepted(group, grad), self.state[parameter]
            key = (array.device, array.dtype, self._next_step(state), is_sparse(grad))
            batch = batches.get(key)
            if batch is None:
                batch = batches[key] = Batch(key[2], [], [], {name: [] for name in names})
            batch.parameters.append(parameter)
            batch.grads.append(-grad if group["maximize"] else grad)
            for name, buffers in batch.buffers.items():
                if name not in state:
                    state[name] = _as_buffer(
                        full((), names[name], dtype=wide(array.dtype)), parameter
                    )
                buffers.append(self._fitting(name, state[name], parameter))
        return list(batches.values())

    def _fitting(self, name: str, buffer: Tensor, parameter: Tensor) -> Tensor:
        got, array = buffer._array, parameter._array
        if (got.shape, got.dtype, got.device) != (array.shape, wide(array.dtype), array.device):
            raise RuntimeError(
                f"{self._name}: {name} must be {wide(array.dtype)} of shape {array.shape} on "
                f"{array.device}, got {got.dtype} of shape {got.shape} on {got.device}; after "
                "moving a model, call optimizer.load_state_dict(optimizer.state_dict())"
            )
        return buffer

    def _restored(self, parameter: Tensor, saved: Mapping[str, Any]) -> dict[str, Any]:
        state = {}
        for name, value in saved.items():
            if name == "step":
                value = int(value)  # PyTorch keeps it in a tensor.
            elif isinstance(value, Tensor):
                if value.shape != parameter.shape:
                    raise ValueError(
                        f"{self._name}: the state has {name} of shape {value.shape} for a "
                        f"parameter of shape {parameter.shape}"
                    )
                value = _as_buffer(value, parameter)
            if value is not None:
                state[name] = value
        return state

    def _require(self, group: Group, *names: str) -> None:
        for name in names:
            if not group[name] >= 0:
                raise ValueError(f"{self._name}: {name} must be zero or more, got {group[name]}")


def _as_buffer(values: Tensor, parameter: Tensor) -> Tensor:
    """A copy that is laid out as the parameter, so that a kernel walks both alike."""
    values = values.detach().to(parameter.device).expand(parameter.shape)
    return dispatch("copy", values, wide(parameter.dtype), order_of(parameter._array.strides))[0]
