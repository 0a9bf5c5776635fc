"""Recurrent layers, and their single steps."""

from __future__ import annotations

from typing import Any, ClassVar

from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Shape
from ferrule._ops import recurrent, unary
from ferrule._ops.dropout import dropout as drop
from ferrule._ops.dropout import probability
from ferrule._ops.joining import cat, stack
from ferrule._ops.lengths import Lengths, beyond, checked_lengths
from ferrule._ops.recurrent import Weights
from ferrule.nn._module import Module
from ferrule.nn._parameter import blank, check_sizes, fill_uniformly
from ferrule.nn.utils.rnn import PackedSequence


class _Recurrent(Module):
    _gates: ClassVar[int]
    _states: ClassVar[tuple[str, ...]] = ("h_0",)
    _shown: ClassVar[tuple[str, ...]] = ("input_size", "hidden_size")

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        check_sizes(type(self).__name__, input_size=input_size, hidden_size=hidden_size)
        if not hidden_size:
            raise ValueError(f"{type(self).__name__}: hidden_size must be 1 or more")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _layer(self, *arguments: Any) -> tuple[Tensor, list[Tensor]]:
        raise NotImplementedError

    def _add_weights(
        self, suffix: str, inputs: int, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        rows = self._gates * self.hidden_size
        shapes = (rows, inputs), (rows, self.hidden_size), (rows,), (rows,)
        for name, shape in zip(Weights._fields, shapes, strict=True):
            wanted = self.bias or name.startswith("weight")
            self.register_parameter(name + suffix, blank(shape, device, dtype) if wanted else None)

    def _weights(self, suffix: str) -> Weights:
        return Weights(*(getattr(self, name + suffix) for name in Weights._fields))

    def reset_parameters(self) -> None:
        fill_uniformly(self.hidden_size, *self.parameters())

    def _check_input(self, input: Tensor, layout: tuple[str, ...]) -> None:
        name = type(self).__name__
        checks.floats(name, input=input)
        if input.ndim - len(layout) not in (0, 1) or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: expected an input of shape ({', '.join(layout)}, {self.input_size}), "
                f"with or without the batch, got {input.shape}"
            )

    def _initial(self, hx: Any, shape: Shape, like: Tensor) -> list[Tensor]:
        name, count = type(self).__name__, len(self._states)
        if hx is None:
            return [like.new_zeros(shape)] * count
        if count > 1 and not (isinstance(hx, tuple | list) and len(hx) == count):
            raise TypeError(f"{name}: the state must be a pair (h, c), not {type(hx).__name__}")
        state = dict(zip(self._states, hx if count > 1 else [hx], strict=True))
        checks.tensors(name, **state)
        for label, part in state.items():
            if part.shape != shape:
                raise RuntimeError(f"{name}: expected {label} of shape {shape}, got {part.shape}")
        return list(state.values())


def _as_wide_as(state: list[Tensor], *results: Tensor) -> list[Tensor]:
    """Under autocast, PyTorch's CPU cells mix the gates into the state in the state's dtype."""
    wide = state[-1].dtype
    return [x if x.is_cuda or x.dtype.itemsize >= wide.itemsize else x.to(wide) for x in results]


def _as_given(state: list[Tensor]) -> Any:
    return tuple(state) if len(state) > 1 else state[0]


class _Layers(_Recurrent):
    _shown = (*_Recurrent._shown, "num_layers", "batch_first", "dropout", "bidirectional")

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        """`layer(input, hx=None, lengths=None)` gives the output and the final state.

        The input is (L, N, input_size) or a `PackedSequence`, and N may be left out. With D
        directions, the output is (L, N, D * hidden_size), and a state is (D * num_layers, N,
        hidden_size). The first state, `hx`, is by default zeros. With `lengths`, each sequence
        stops at its own end, and its later outputs are zero.

        Args:
            input_size: The features of each step of the input.
            hidden_size: The features of the state.
            num_layers: How many are stacked.
            bias: Whether the gates have biases.
            batch_first: Puts N before L in the input and the output, but not in the state.
            dropout: Its probability between layers, in training.
            bidirectional: Adds a second direction, from the last step to the first.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        if checks.integer(name, "num_layers", num_layers) < 1:
            raise ValueError(f"{name}: num_layers must be 1 or more, got {num_layers}")
        self.num_layers, self.bidirectional = num_layers, bidirectional
        self.batch_first, self.dropout = batch_first, probability(name, dropout)
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            inputs = hidden_size * len(suffixes) if layer else input_size
            for suffix in suffixes:
                self._add_weights(suffix, inputs, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing. Code written for PyTorch calls it."""

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, lengths: Lengths | None = None
    ) -> tuple[Any, Any]:
        """The last layer's output at each step, and each layer's final state.

        With `lengths`, each sequence stops at its own end, and its later outputs are zero.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError(f"{type(self).__name__}: a PackedSequence has its own lengths")
            self._check_input(input.padded, ("L", "N"))
            out, state = self._run(input.padded, hx, input.lengths)
            return PackedSequence(padded=out, lengths=input.lengths), state
        self._check_input(input, ("N", "L") if self.batch_first else ("L", "N"))
        swapped = self.batch_first and input.ndim == 3
        out, state = self._run(input.transpose(0, 1) if swapped else input, hx, lengths)
        return out.transpose(0, 1) if swapped else out, state

    def _run(self, x: Tensor, hx: Any, lengths: Lengths | None) -> tuple[Tensor, Any]:
        name = type(self).__name__
        if not len(x):
            raise RuntimeError(f"{name}: a sequence needs at least one step")
        count, batch = self.num_layers * (1 + self.bidirectional), x.shape[1:-1]
        state = self._initial(hx, (count, *batch, self.hidden_size), x)
        if not batch:
            x, state = x[:, None], [part[:, None] for part in state]
        if lengths is None:
            out, state = self._through_layers(x, state, None)
        else:
            lengths = checked_lengths(name, "lengths", lengths, x.shape[1], len(x), x)
            padding = beyond(lengths, len(x))[..., None]
            # Padding may hold anything, and NaN would reach the weights' gradients.
            out, state = self._through_layers(x.masked_fill(padding, 0), state, lengths)
            out = out.masked_fill(padding, 0)
        if not batch:
            out, state = out.squeeze(1), [part.squeeze(1) for part in state]
        return out, _as_given(state)

    def _through_layers(
        self, x: Tensor, state: list[Tensor], lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        initial, finals = zip(*(part.unbind(0) for part in state), strict=True), []
        for layer in range(self.num_layers):
            x, outputs = (drop(x, self.dropout, self.training) if layer else x.contiguous()), []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                weights = self._weights(suffix)
                hidden, final = self._layer(x, next(initial), weights, lengths, bool(reverse))
                outputs.append(hidden)
                finals.append(final)
            x = cat(outputs, 2) if self.bidirectional else outputs[0]
        last = [stack(parts) for parts in zip(*finals, strict=True)]
        # For an LSTM without lengths it has one kernel, which is all in autocast's dtype.
        if isinstance(self, GRU) or (isinstance(self, LSTM) and lengths is not None):
            x, *last = _as_wide_as(state, x, *last)
        return x, last


class LSTM(_Layers):
    """Long short-term memory. Its state is a pair (h, c)."""

    _gates, _states = 4, ("h_0", "c_0")
    _layer = staticmethod(recurrent.lstm_layer)


class GRU(_Layers):
    """Gated recurrent units."""

    _gates = 3
    _layer = staticmethod(recurrent.gru_layer)


class RNN(_Layers):
    """Elman's network. Its shapes and other arguments are those of `GRU`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """`nonlinearity` is "tanh" or "relu"."""
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: nonlinearity is 'tanh' or 'relu', got {nonlinearity!r}")
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity

    def _layer(self, *arguments: Any) -> tuple[Tensor, list[Tensor]]:
        return recurrent.plain_layer(getattr(unary, self.nonlinearity), *arguments)


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        """`cell(input, hx=None)` gives the next state.

        The input is (N, input_size), and a state is (N, hidden_size). N may be left out.

        Args:
            input_size: The features of each step of the input.
            hidden_size: The features of the state.
            bias: Whether the gates have biases.
            device: Where its tensors are made.
            dtype: Their type, by default float32.
        """
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The state after one step."""
        self._check_input(input, ("N",))
        state = self._initial(hx, (*input.shape[:-1], self.hidden_size), input)
        if input.ndim == 2:
            return _as_given(self._step(input, state))
        state = self._step(input[None], [part[None] for part in state])
        return _as_given([part.squeeze(0) for part in state])

    def _step(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        return _as_wide_as(state, *self._layer(x[None], state, self._weights(""), None, False)[1])


class LSTMCell(_Cell):
    """One step of an `LSTM`. Its state is a pair (h, c)."""

    _gates, _states = 4, ("h_0", "c_0")
    _layer = staticmethod(recurrent.lstm_layer)


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _gates = 3
    _layer = staticmethod(recurrent.gru_layer)
