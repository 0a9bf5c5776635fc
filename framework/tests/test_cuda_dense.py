"""The dense paths, numbers that are passed by value, and plans that are used again."""

import pytest
from cuda_on_host.compiling import FUSES

import ferrule
from ferrule import _backends
from ferrule._backends.cuda import plans
from ferrule._core.dispatch import dispatch
from ferrule.nn import functional as F

DTYPES = [ferrule.float16, ferrule.bfloat16, ferrule.float32]


def random_view(shape, dtype, rng):
    """On both devices. Most are dense, and others start late, have gaps or are broadcast."""
    stored = [size + rng.choice([0, 0, 0, 1, 4]) for size in shape]
    key = []
    for size, room in zip(shape, stored, strict=True):
        start = int(rng.choice([0, room - size]))
        key.append(slice(start, start + (1 if rng.random() < 0.15 else size)))
    x = ferrule.tensor(rng.integers(-2, 3, stored)).to(dtype)
    return [y[tuple(key)].expand(shape) for y in (x, x.cuda())]


def test_random_views_give_the_results_of_the_cpu_on_either_path(launched, rng):
    ops = [
        lambda a, b: a + b,
        lambda a, b: a.maximum(b) * 3,
        lambda a, b: (a.relu(), a.abs(), a.float(), a.half(), a.clone().copy_(b)),
        lambda a, b: (a.sum(0), a.sum(-1), a.amax(-1), b.sum((0, -1))),
    ]
    for _ in range(60):
        shape = tuple(rng.choice([1, 3, 4, 8, 12], rng.integers(2, 4)).tolist())
        dtype = DTYPES[rng.integers(3)]
        for op in ops:
            results = map(op, random_view(shape, dtype, rng), random_view(shape, dtype, rng))
            expected, actual = ([x.tolist() for x in y] for y in results)
            assert actual == expected
    assert {"binary_float", "copy", "reduce_float", "unary_float"} <= set(launched)
    assert {"binary_dense", "copy_dense", "reduce_dense", "unary_dense"} <= set(launched)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dense_operands_take_one_launch_of_the_dense_kernel(dtype, launched):
    x = ferrule.ones(2, 8, 6, 6, dtype=dtype, device="cuda").to(memory_format=ferrule.channels_last)
    bias = ferrule.ones(8, 1, 1, dtype=dtype, device="cuda")
    launched.clear()
    _ = x + x, x + bias, x + 2, F.gelu(x), x.sum(), x.sum((0, 2, 3))
    assert launched == [*["binary_dense"] * 3, "unary_dense", "reduce_dense", "sum_columns"]


@pytest.mark.parametrize("shape", [(64, 4), (3000, 36), (70, 4100)])
def test_sums_down_columns_leave_their_counters_ready_for_the_next(shape, launched, rng):
    for x in rng.integers(-9, 10, (2, *shape)):
        assert ferrule.tensor(x).float().cuda().sum(0).tolist() == x.sum(0).tolist()
    assert launched == ["sum_columns"] * 2


@pytest.mark.parametrize("dtype", [*ferrule._dtypes.ALL, ferrule.bfloat16], ids=str)
@pytest.mark.parametrize("size", [3, 4])
def test_a_number_is_passed_by_value(dtype, size, launched):
    def results(device):
        x = ferrule.arange(size).to(dtype).to(device)
        n = ferrule.full((), 200 if dtype.kind in "ub" else -3, dtype=dtype, device=device)
        outputs = n, x * n, n > x, ferrule.where(x > 1, x, n), n.expand(2).clone(), x.copy_(n)
        return [out.tolist() for out in outputs]

    assert results("cuda") == results("cpu")
    assert "fill" not in launched


def test_a_number_that_is_written_to_is_no_longer_passed_by_value(cuda):
    number, x = ferrule.tensor(2.0, device=cuda), ferrule.ones(4, device=cuda)
    view, before = number.expand(4), x * number
    number += 1
    assert (before.tolist(), (x * view).tolist(), number.item()) == ([2] * 4, [3] * 4, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, ferrule.compile], ids=["eager", "graph"])
def test_a_counter_stays_on_the_host_until_a_kernel_reads_it(wrap, launched):
    count, x = ferrule.tensor(2**63 - 3, device="cuda"), ferrule.ones(1).long().cuda()

    @wrap
    def step(x):
        count.add_(1)
        return (x + x) * 2

    assert [step(x).item() for _ in range(5)] == [4] * 5
    assert count.item() == 2 - 2**63
    assert launched == ["binary_Index"] * 10
    assert (count[None] + x).item() == 3 - 2**63
    assert count.item() == 2 - 2**63
    assert ([step(x).item() for _ in range(5)], count.item()) == ([4] * 5, 7 - 2**63)


def test_a_plan_serves_other_memory_but_not_another_alignment(launched, monkeypatch):
    monkeypatch.setattr(plans, "MAX_PLANS", 2)
    x, backend = ferrule.arange(16.0).cuda(), _backends.get("cuda")
    for start, count in [(0, 1), (4, 1), (1, 2), (5, 2), (2, 1)]:
        assert x[start : start + 8].neg().tolist() == [-i for i in range(start, start + 8)]
        assert len(backend.plans) == count
    assert launched == ["unary_dense"] * 2 + ["unary_float"] * 3


@pytest.mark.skipif(not FUSES, reason="this processor cannot fuse a multiplication and an addition")
def test_multiplications_are_fused_with_additions(cuda):
    """Rounded first, (1 + e) ** 2 would lose its e ** 2."""
    e = 2**-12
    parameter, grad = (ferrule.full([1], x, device=cuda) for x in (1 + 2 * e, 1 + e))
    options = ferrule._backends.updates.SgdOptions(1 + e, 0, 0, 0, False)
    dispatch("sgd_", [parameter], [grad], [], options)
    assert parameter.item() == -(e**2)
