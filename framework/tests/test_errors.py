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
        (lambda: ones(2, 2, 3) @ ones(3, 3, 2), "matmul: shapes (2, 2, 3) and (3, 3, 2) cannot"),
        (lambda: ones(2, 2).bmm(ones(2, 2)), "bmm: both operands must have 3 dimensions"),
        (lambda: ferrule.where(ones(2), 1, 0), "where: condition must be bool, got float32"),
        (lambda: ones(2) & ones(2), "bitwise_and: expected integers or bools, got float32"),
        (lambda: ferrule.cat([ones(2, 3), ones(2, 4)]), "(2, 3) and (2, 4) may differ only in dim"),
        (lambda: ferrule.stack([ones(2), ones(3)]), "stack: all must have one shape, got (2,) and"),
        (lambda: ones(5).split([2, 2]), "split: cannot cut a dimension of size 5 into [2, 2]"),
        (lambda: ones(5).split(0), "split: cannot cut a dimension of size 5 into 0"),
        (lambda: ones(2, 3).gather(1, tensor([0])), "gather: an index of shape (1,) does not fit"),
        (lambda: ones(3).gather(0, ones(1)), "gather: index must be integers, got float32"),
        (lambda: ones(3).scatter(0, tensor([0]), tensor([1])), "input is float32, but its new"),
        (lambda: ones(3).topk(4), "topk: k is 4, but dim -1 of shape (3,) has size 3"),
        (lambda: ones(2, 3).repeat(2), "repeat: shape (2, 3) needs a count for each dim"),
        (lambda: ferrule.linalg.lstsq(ones(1, 2, 2), ones(2, 3)), "neither matrices nor vectors"),
        (lambda: ferrule.einsum("i,i", ones(2), ones(3)), "einsum: i has both size 2 and size 3"),
        (lambda: ferrule.einsum("ij", ones(2)), "einsum: subscripts 'ij' do not fit shape (2,)"),
        (lambda: ones(3).__setitem__([0, 1], ones(3)), "shape (3,) does not broadcast to (2,)"),
        (lambda: ones(1).register_hook(print), "register_hook: this tensor does not require grad"),
    ],
    OverflowError: [
        (lambda: ones(1).byte() + 300, "add: 300 is out of range for uint8"),
        (lambda: ones(1).long().fill_(float("nan")), "fill_: nan is out of range for int64"),
        (lambda: ferrule.randint(300, (1,), dtype=ferrule.int8), "randint: 299 is out of range"),
    ],
    NotImplementedError: [
        (lambda: nn.Module()(1), "Module has no forward() method"),
    ],
    TypeError: [
        (lambda: ferrule.Tensor((2,)), "(2,) could be values, or a shape"),
        (lambda: tensor(["a"]), "tensor: expected numbers, got str"),
        (lambda: tensor(np.array(["a"])), "tensor: dtype <U1 is not supported"),
        (lambda: ferrule.from_numpy([1]), "from_numpy: expected a NumPy array, got list"),
        (lambda: ferrule.zeros(2.5), "zeros: sizes must be integers, got (2.5,)"),
        (lambda: ones(2) + np.ones(2), "add: operand must be a Tensor, not ndarray"),
        (lambda: np.ones(2) * ones(2), "mul: operand must be a Tensor, not ndarray"),
        (lambda: F.linear(np.ones(2), ones(2, 2)), "linear: input must be a Tensor, not ndarray"),
        (lambda: nn.Sequential(nn.ReLU), "Sequential: argument 0 is not a Module"),
        (lambda: setattr(nn.Linear(1, 1), "bias", ones(1)), "assign an nn.Parameter"),
        (lambda: optim.SGD(leaf(2)), "SGD: params must be an iterable of tensors"),
        (lambda: tensor(np.ones(1, np.complex64)), "dtype complex64 is not supported"),
        (lambda: ones(3)[ones(1)], "arrays of integers or bools, got float32 values"),
        (lambda: ones(3)[[0.5]], "arrays of integers or bools, got float64 values"),
        (lambda: ones(3)["a"], "arrays of integers or bools, got str"),
        (lambda: ferrule.cat(ones(2, 2)), "cat: expected a list or tuple of tensors, got Tensor"),
        (lambda: ferrule.sqrt(2.0), "sqrt: input must be a Tensor, not float"),
        (lambda: ferrule.randint(5), "randint: expected (high, size) or (low, high, size)"),
    ],
    ValueError: [
        (lambda: ones(1).clamp(), "clamp: give min, max or both"),
        (lambda: ferrule.arange(0, 1, 0), "arange: cannot go from 0 to 1 in steps of 0"),
        (lambda: ferrule.einsum("i->j", ones(2)), "the output 'j' must use the inputs' letters"),
        (lambda: tensor([1.5]).bernoulli(), "bernoulli: probabilities must be from 0 to 1"),
        (lambda: tensor([1.0, 0]).multinomial(2), "cannot draw 2 from 1 weights above zero"),
        (lambda: ferrule.set_rng_state(ones(3)), "is not a state from this version"),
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
        (lambda: ones(3)[[0, 3]], "index: 3 is out of range for a dimension of size 3"),
        (lambda: ones(3, 2)[[0], [2]], "index: 2 is out of range for a dimension of size 2"),
        (lambda: ones(3, 2)[[0, 1], [0, 1, 1]], "arrays of shapes (2,), (3,) do not broadcast"),
        (lambda: ones(3)[[True, False]], "a mask of shape (2,) does not fit sizes (3,)"),
        (lambda: ones(3).index_select(0, tensor([-4])), "index_select: -4 is out of range"),
        (lambda: ones(3).narrow(0, 2, 2), "narrow: dim 0 of shape (3,) has no 2 slices from 2"),
        (lambda: ones(0, 2).amax(0), "amax: a tensor of shape (0, 2) has no elements"),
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
