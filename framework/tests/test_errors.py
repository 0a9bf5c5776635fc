"""Bad arguments give an error that names the op and what it got."""

import numpy as np
import pytest

import ferrule
from ferrule import nn, ones, optim, tensor
from ferrule.nn import functional as F


def leaf(*shape):
    return ones(*shape, requires_grad=True)


def images():
    return ones(1, 2, 4, 4)


def filters():
    return ones(3, 2, 3, 3)


def read_only():
    return ferrule.from_numpy(np.frombuffer(bytes(8), np.float32))


# fmt: off
BAD_CALLS = {
    RuntimeError: [
        (lambda: ones(2) + ones(3), "add: shapes (2,) and (3,) do not broadcast"),
        (lambda: ones(2).add_(ones(3, 2)), "add_: shape (3, 2) does not broadcast to (2,)"),
        (lambda: tensor([1]).div_(2), "div_: a float32 result cannot be stored as int64"),
        (lambda: -tensor([True]), "neg: not defined for bool"),
        (lambda: tensor([1]).mean(), "mean: expected one floating point dtype, but input is int64"),
        (lambda: ones(2, 3).sum((1, -1)), "sum: dim (1, -1) names a dimension twice"),
        (lambda: ones(6).view(4, -1), "view: a tensor of shape (6,) cannot take the shape (4, -1)"),
        (lambda: ones(6).reshape(-2, -3), "cannot take the shape (-2, -3)"),
        (lambda: ones(2, 3).permute(0, 0), "permute: (0, 0) does not name each"),
        (lambda: ones(2, 3).expand(3), "expand: shape (2, 3) does not broadcast to (3,)"),
        (lambda: ones(2).item(), "shape (2,) is not a single number"),
        (lambda: read_only().zero_(), "its memory is read-only"),
        (lambda: ones(2, 3) @ ones(2, 3), "matmul: shapes (2, 3) and (2, 3) cannot be"),
        (lambda: ones(2) @ ones(2).double(), "input is float32, other is float64"),
        (lambda: nn.Linear(3, 4)(ones(2, 5)), "linear: an input of shape (2, 5) does not fit"),
        (lambda: F.conv2d(ones(4, 4), filters()), "conv2d: expected an input of shape (N, C, H"),
        (lambda: F.conv2d(ones(1, 5, 4, 4), filters()), "needs 2 input channels"),
        (lambda: F.conv2d(images(), filters(), dilation=2), "images of size (4, 4) are too small"),
        (lambda: F.conv2d(images(), filters(), ones(2)), "expected a bias of shape (3,), got (2,)"),
        (lambda: F.max_pool2d(images(), 5), "max_pool2d: images of size (4, 4) are too small"),
        (lambda: F.cross_entropy(ones(2, 3), tensor([0])), "got (2, 3) and (1,)"),
        (lambda: F.cross_entropy(ones(1, 3), ones(1)), "targets must be integers, got float32"),
        (lambda: tensor([1], requires_grad=True), "requires_grad: expected one floating point"),
        (lambda: leaf(2).numpy(), "use .detach().numpy()"),
        (lambda: ones(1).backward(), "not computed from one with requires_grad=True"),
        (lambda: leaf(2).backward(), "shape (2,) needs a `gradient` argument"),
        (lambda: leaf(2).backward(ones(3)), "gradient must be float32 of shape (2,) on cpu"),
        (lambda: setattr(leaf(2), "grad", ones(2).double()), "got float64 of shape (2,)"),
    ],
    NotImplementedError: [
        (lambda: ones(2, 2) @ ones(2, 2, 2), "second operand must be a vector or a matrix"),
        (lambda: nn.Module()(1), "Module has no forward() method"),
    ],
    TypeError: [
        (lambda: ferrule.Tensor([1.0]), "make tensors with ferrule.tensor()"),
        (lambda: tensor(["a"]), "tensor: dtype <U1 is not supported"),
        (lambda: tensor(np.ones(1, np.float16)), "dtype float16 is not supported"),
        (lambda: ferrule.from_numpy([1]), "from_numpy: expected a NumPy array, got list"),
        (lambda: ferrule.zeros(2.5), "zeros: sizes must be integers, got (2.5,)"),
        (lambda: ones(2) + np.ones(2), "add: operand must be a Tensor, not ndarray"),
        (lambda: np.ones(2) * ones(2), "mul: operand must be a Tensor, not ndarray"),
        (lambda: F.linear(np.ones(2), ones(2, 2)), "linear: input must be a Tensor, not ndarray"),
        (lambda: F.conv2d(images(), filters(), padding="same"), "padding must be integers"),
        (lambda: ones(3)[[0, 1]], "only integers, slices, None and ... are supported, got list"),
        (lambda: nn.Sequential(nn.ReLU), "Sequential: argument 0 is not a Module"),
        (lambda: setattr(nn.Linear(1, 1), "bias", ones(1)), "assign an nn.Parameter"),
        (lambda: optim.SGD(leaf(2)), "SGD: params must be an iterable of tensors"),
    ],
    ValueError: [
        (lambda: ones(-1), "ones: sizes cannot be negative"),
        (lambda: ones(1).to("gpu"), "unknown device 'gpu'"),
        (lambda: ones(3)[::-1], "step must be positive"),
        (lambda: ferrule.from_numpy(np.ones(3)[::-1]), "reversed or misaligned"),
        (lambda: ferrule.from_numpy(np.ones(9, np.uint8)[1:].view(np.float32)), "misaligned"),
        (lambda: F.conv2d(images(), filters(), stride=0), "conv2d: stride must be one or two"),
        (lambda: F.conv2d(images(), filters(), padding=2**40), "conv2d: padding must be one or"),
        (lambda: F.max_pool2d(images(), 2, padding=2), "more than half of kernel size"),
        (lambda: F.cross_entropy(ones(1, 3), tensor([0]), reduction="avg"), "got 'avg'"),
        (lambda: nn.Linear(-1, 2), "Linear: sizes cannot be negative"),
        (lambda: optim.SGD([]), "SGD: got no parameters"),
        (lambda: optim.SGD([leaf(1)], lr=-1), "SGD: lr must be zero or more, got -1"),
        (lambda: optim.SGD([leaf(1)], nesterov=True), "nesterov needs a momentum"),
        (lambda: optim.SGD([leaf(1) * 2]), "was computed from others"),
        (lambda: optim.SGD([leaf(1)] * 2), "listed twice"),
        (lambda: ferrule.set_num_threads(0), "set_num_threads: expected 1 to 1024, got 0"),
    ],
    IndexError: [
        (lambda: ones(3)[3], "index: 3 is out of range for a dimension of size 3"),
        (lambda: ones(3)[0, 0], "got 2 indices for a tensor of shape (3,)"),
        (lambda: ones(3).sum(1), "sum: dim 1 is out of range for 1 dimensions"),
        (lambda: ones(0).argmax(), "no elements to choose from"),
        (lambda: F.cross_entropy(ones(1, 3), tensor([3])), "target 3 is out of range for 3"),
        (lambda: F.cross_entropy(ones(1, 3), tensor([-1])), "target -1 is out of range for 3"),
        (lambda: F.cross_entropy(ones(1, 3).double(), tensor([-1])), "target -1 is out of range"),
    ],
    MemoryError: [
        (lambda: ones(2**40, 2**40), "cannot allocate"),
        (lambda: F.conv2d(images(), filters(), stride=2**30, padding=2**30), ""),
    ],
}
# fmt: on


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [
        pytest.param(error, call, message, id=f"{error.__name__}-{i}")
        for error, calls in BAD_CALLS.items()
        for i, (call, message) in enumerate(calls)
    ],
)
def test_a_bad_call_is_explained(error, call, message):
    with pytest.raises(error) as raised:
        call()
    assert message in str(raised.value)
