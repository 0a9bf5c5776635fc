"""The methods and properties that autograd gives Tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from ferrule._autograd import backward as engine
from ferrule._autograd import gradients, tape
from ferrule._core import checks
from ferrule._core.tensor import DataAlias, Tensor

_T = TypeVar("_T", bound="Tensor")


def requires_grad_(input: _T, requires_grad: bool = True) -> _T:
    if not input.is_leaf:
        if not requires_grad:
            raise RuntimeError("requires_grad_: this tensor is not a leaf; use detach()")
        return input
    if requires_grad:
        checks.floats("requires_grad", tensor=input)
        input._base, input._no_grad_base, input._steps = None, None, ()
    input._wants_grad = bool(requires_grad)
    input._storage.note_change()
    return input


def detach_(input: _T) -> _T:
    """Drops this tensor's history, and makes it a leaf that does not require grad."""
    if input._base is not None:
        raise RuntimeError("detach_: this tensor is a view; use detach()")
    input._node, input._wants_grad = None, False
    input._storage.note_change()
    return input


def clear_grad(parameter: Tensor) -> None:
    """Fills an existing `grad` with zeros, and drops the history that create_graph gave it."""
    if (grad := parameter._grad) is not None:
        grad._node, grad._wants_grad = None, False
        grad.zero_()


class AutogradMethods:
    _node: tape.Node | None
    _wants_grad: bool  # set on leaves only
    _hooks: tape.Hooks | None  # likewise
    # For a view: its base's node when last seen, and the way here from the base.
    _base_node: tape.Node | None
    _steps: tape.ViewSteps

    @property
    def requires_grad(self: Any) -> bool:
        return tape.edge_to(self) is not None

    @requires_grad.setter
    def requires_grad(self: Any, value: bool) -> None:
        self.requires_grad_(value)

    requires_grad_ = requires_grad_

    @property
    def is_leaf(self: Any) -> bool:
        return not isinstance(tape.edge_to(self), tape.Node)

    @property
    def grad_fn(self: Any) -> object | None:
        """What computed this tensor, or None for a leaf. It is only for showing and comparing."""
        return None if self.is_leaf else self._node

    @property
    def grad(self: Any) -> Tensor | None:
        """The sum of the gradients that `backward` has found for this leaf."""
        return cast("Tensor | None", self._grad)

    @grad.setter
    def grad(self: Any, value: Tensor | None) -> None:
        if value is not None:
            checks.alike("grad", self, gradient=value)
        self._grad = value

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Iterable[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it was computed from.

        Args:
            gradient: A weight for each element. A tensor of one element needs none.
            retain_graph: Keeps the saved values for another pass. By default, `create_graph`.
            create_graph: Records the pass, so that the gradients have gradients of their own.
            inputs: The only tensors whose `grad` is to change.
        """
        gradients.backward([self], [gradient], retain_graph, create_graph, inputs=inputs)

    detach_ = detach_
    register_hook = engine.register_hook
    register_post_accumulate_grad_hook = engine.register_post_accumulate_grad_hook
    retain_grad = engine.retain_grad

    @property
    def data(self: Any) -> Tensor:
        """Like `detach()`, but `backward` lets writes to it pass. Assign it to change memory."""
        out = Tensor.detach(self)
        out._data_alias = DataAlias()
        return out

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        (checks.floats if self._wants_grad else checks.tensors)("data", value=value)
        if value._array is self._array:  # as in `x.data -= y`
            return
        is_alike = (value.shape, value.dtype, value.device) == (self.shape, self.dtype, self.device)
        if not self.is_leaf and not is_alike:
            raise RuntimeError("data: only a leaf can be given another shape, dtype or device")
        if not is_alike:
            self._grad = None
        self._rebind(value)
        self._base, self._no_grad_base, self._steps = None, None, ()
