"""In eager mode, batch norm waits for the ops after it. Only the count of launches may show it."""

import copy
import threading

import numpy as np
import pytest

import ferrule
from ferrule import _backends, nn
from ferrule.nn import functional as F

DTYPES = pytest.mark.parametrize(
    "dtype", [ferrule.float16, ferrule.bfloat16, ferrule.float32], ids=str
)


def images(rng, dtype=ferrule.float32, shape=(2, 4, 3, 3)):
    x = ferrule.tensor(rng.normal(size=shape)).to(dtype).cuda()
    return x.to(memory_format=ferrule.channels_last)


def bits(tensors):
    return [(x.stride(), x.detach().float().cpu().numpy().tobytes()) for x in tensors]


class Block(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.ReLU(inplace)
        self.first, self.second = nn.BatchNorm2d(4), nn.BatchNorm2d(4)

    def forward(self, x):
        out = self.second(self.conv(self.relu(self.first(x))))
        if self.relu.inplace:
            out += x
            return self.relu(out)
        return self.relu(x + out)


@DTYPES
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, ferrule.compile], ids=["eager", "graph"])
def test_a_residual_block_launches_no_relu_and_changes_no_bit(dtype, inplace, wrap, launched, rng):
    block, x, grad = Block(inplace).cuda(), images(rng, dtype), images(rng, dtype)
    block.conv.to(dtype)

    def step(x):
        out = block(x.requires_grad_())
        return out.detach(), *ferrule.autograd.grad(out, [x, *block.parameters()], grad)

    run = wrap(step)
    for _ in range(3):
        launched.clear()
        results = run(x.detach())
    assert (launched.count("batch_norm_4"), launched.count("unary_dense")) == (2, 0)
    assert launched.count("binary_dense") == 1  # where the two branches' gradients meet
    _backends.get("cuda").submit(for_good=True)
    launched.clear()
    assert bits(results) == bits(step(x.detach()))
    assert (launched.count("unary_dense"), launched.count("binary_dense")) == (2, 4)


def test_inference_in_place_takes_one_launch(launched, rng):
    norm, x = nn.BatchNorm2d(4).cuda().eval(), images(rng)
    launched.clear()
    with ferrule.no_grad():
        out = norm(x)
        out += x
        out.relu_()
    ferrule.cuda.synchronize()
    assert launched == ["batch_norm_4"]
    expected = np.maximum(x.cpu().numpy() * (1 + (1 + norm.eps) ** -0.5), 0)
    np.testing.assert_allclose(out.cpu().numpy(), expected, rtol=1e-6)


@DTYPES
@pytest.mark.parametrize("shape", [(2, 4, 2, 2), (3, 1, 1, 2)])
def test_random_programs_give_the_bits_that_they_would_with_no_waiting(dtype, shape, cuda):
    def run(seed):
        rng = np.random.default_rng(seed)
        held = [images(rng, dtype, shape), images(rng, dtype, shape).contiguous()]
        state = [ferrule.tensor(rng.uniform(1, 2, shape[1])).float().cuda() for _ in range(4)]
        steps = [
            lambda a, b: F.batch_norm(a, *state),
            lambda a, b: F.batch_norm(b, *state, training=True),
            lambda a, b: a + b,
            lambda a, b: b + a,
            lambda a, b: a.relu(),
            lambda a, b: a.add_(b),
            lambda a, b: a.relu_(),
            lambda a, b: b.copy_(a),
            lambda a, b: b.neg_(),
            lambda a, b: (a[:1].relu_(), a)[1],
            lambda a, b: a[:1].expand(shape).relu() + a,
            lambda a, b: (state[rng.integers(4)].fill_(rng.uniform(1, 2)), a)[1],
            lambda a, b: (state[0][0].copy_(ferrule.tensor(rng.random()).cuda()), a)[1],
        ]
        for step in rng.choice(len(steps), 40, p=np.array([6, 2, *[2] * 5, *[1] * 6]) / 24):
            held.append(steps[step](held[-1], held[rng.integers(len(held))]))
            if rng.random() < 0.5:
                del held[-2]
        return bits([*held, *state])

    waiting = list(map(run, range(6)))
    _backends.get(cuda).submit(for_good=True)
    assert waiting == list(map(run, range(6)))


def test_a_weight_that_is_one_number_on_the_host_may_change_while_its_norm_waits(cuda):
    mean, var, weight = (ferrule.tensor(x, device=cuda) for x in ([0.0], [1.0], 2.0))
    x, other = ferrule.ones(2, 1, device=cuda), ferrule.tensor(5.0, device=cuda)
    out = F.batch_norm(x, mean, var, weight[None], eps=0)
    weight.copy_(other)
    assert out.tolist() == [[2], [2]]


def test_a_residual_that_still_waits_may_be_given_the_sum(cuda):
    x = ferrule.tensor([[-1.0, 3.0]], device=cuda)
    out = F.batch_norm(x, ferrule.zeros(2).cuda(), ferrule.ones(2).cuda(), eps=0)
    residual = out.relu()
    residual += out
    assert (residual.tolist(), out.tolist()) == ([[-1, 6]], [[-1, 3]])


def test_a_copy_of_a_result_that_waits_has_memory_of_its_own(launched):
    x = ferrule.tensor([[-1.0, 3.0]], device="cuda")
    out = F.batch_norm(x, ferrule.zeros(2).cuda(), ferrule.ones(2).cuda(), eps=0)
    kept = out.relu()
    out.copy_(kept).neg_()
    assert (kept.tolist(), out.tolist()) == ([[0, 3]], [[0, -3]])
    assert launched.count("batch_norm_1") == 1


def test_a_hook_sees_the_gradient_between_the_relu_and_the_norm(cuda, rng):
    x, grad = images(rng).requires_grad_(), images(rng)
    between = nn.BatchNorm2d(4).cuda()(x)
    between.retain_grad()
    between.relu().backward(grad)
    assert between.grad.tolist() == (grad * (between > 0)).tolist()


def test_a_norm_runs_before_another_thread_writes_to_its_input(cuda, rng):
    norm, x = nn.BatchNorm2d(4).cuda().eval().requires_grad_(False), images(rng)
    expected, out = norm(x).tolist(), norm(x)
    (thread := threading.Thread(target=x.zero_)).start()
    thread.join()
    assert out.tolist() == expected


@pytest.mark.parametrize("op", [ferrule.relu, ferrule.add], ids=["relu", "add"])
def test_another_thread_may_write_to_a_norms_input_while_an_op_joins_it(op, cuda, monkeypatch, rng):
    norm, x = nn.BatchNorm2d(4).cuda().eval().requires_grad_(False), images(rng)
    others = [images(rng)] * (op is ferrule.add)
    expected, out = op(norm(x), *others).tolist(), norm(x)
    backlog, thread = _backends.get(cuda)._backlog, threading.Thread(target=x.zero_)
    add = backlog.add
    monkeypatch.setattr(backlog, "add", lambda *a: (thread.start(), thread.join(0.1), add(*a))[2])
    out = op(out, *others)
    thread.join()
    assert out.tolist() == expected


def test_a_norm_that_runs_out_of_memory_fails_once_and_spoils_only_its_result(cuda):
    x, moment = ferrule.ones(2, device=cuda), ferrule.ones(2, device=cuda)
    out = F.batch_norm(x.expand(2**40, 2), moment, moment)
    with pytest.raises(MemoryError, match=r"(?s)cannot allocate.*an earlier op"):
        x.neg_()
    assert x.neg_().tolist() == [-1, -1]
    for read in (out[0].tolist, out[0].neg):
        with pytest.raises(RuntimeError, match="has no values"):
            read()


def test_a_graph_takes_an_argument_that_still_waits(cuda, rng):
    norm, x = nn.BatchNorm2d(4).cuda().eval().requires_grad_(False), images(rng)
    function = ferrule.compile(lambda y: (y.sin().cos() + y).sum())
    outs = [(y := norm(x * n), function(y)) for n in range(5)]
    assert [y.tolist() for y, _ in outs] == [norm(x * n).tolist() for n in range(5)]
    assert [z.item() for _, z in outs] == [(y.sin().cos() + y).sum().item() for y, _ in outs]


def test_nothing_waits_once_an_address_has_been_given_out(launched, rng):
    norm, x = nn.BatchNorm2d(4).cuda().eval(), images(rng)
    launched.clear()
    outs = [norm(x)]
    assert launched == []
    x.data_ptr()
    outs.append(norm(x))
    assert launched == ["batch_norm_4"] * 2


@pytest.mark.parametrize("dtype", [ferrule.float16, ferrule.bfloat16], ids=str)
@pytest.mark.parametrize("options", [{}, {"groups": 2}, {"groups": 4}, {"stride": 2}], ids=str)
@pytest.mark.parametrize("size", [1, 3])
def test_autocast_gives_a_convolution_the_weight_gradient_of_float32(
    dtype, options, size, cuda, rng
):
    """16 bits would round these sums, and float16 overflow."""
    conv = nn.Conv2d(4, 4, size, bias=False, **options)
    conv.weight.data.copy_(ferrule.tensor(rng.integers(-1, 2, conv.weight.shape)))
    x, on_gpu = ferrule.tensor(rng.integers(100, 200, (3, 4, 5, 5))).float(), copy.deepcopy(conv)
    grad = ferrule.tensor(rng.integers(100, 200, (out := conv(x)).shape))
    out.backward(grad.float())
    with ferrule.autocast(cuda, dtype):
        out = on_gpu.cuda()(x.cuda())
    out.backward(grad.to(dtype).cuda())
    assert on_gpu.weight.grad.tolist() == conv.weight.grad.tolist()
    assert on_gpu.weight.grad.is_contiguous()


def test_a_convolution_under_autocast_has_a_second_gradient(cuda, rng):
    def second(device):
        x, w = (ferrule.tensor(a, device=device).float().requires_grad_() for a in arrays)
        with ferrule.autocast("cuda"):
            loss = F.conv2d(x, w).float().square().sum()
        first = ferrule.autograd.grad(loss, [x, w], create_graph=True)
        return [g.tolist() for g in ferrule.autograd.grad(first[0].sum() + first[1].sum(), [x, w])]

    arrays = rng.integers(-1, 2, (1, 2, 3, 3)), rng.integers(-1, 2, (2, 2, 2, 2))
    assert second(cuda) == second("cpu")
