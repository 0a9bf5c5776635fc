"""The tiled attention kernel, against its definition in float64."""

import numpy as np
import pytest
from hypothesis import strategies as st
from op_cases import assert_same, run, scattered
from searching import search

import ferrule
from ferrule._core.dispatch import intercept
from ferrule.nn import functional as F


def masks(rng, batch, heads, queries, keys):
    padding = np.arange(keys) < rng.integers(keys + 1, size=(batch, 1, 1, 1))
    window = abs(np.arange(keys) - np.arange(queries)[:, None]) < 20
    bias = rng.normal(size=(heads, queries, keys)).astype("f") * 3
    return None, padding, ~padding, window, bias, rng.random((queries, 1)) < 0.8


def attention(mask=None, **options):
    def function(m, *operands):
        ferrule.manual_seed(1)
        given = None if mask is None else m.tensor(mask)
        return F.scaled_dot_product_attention(*operands, given, enable_gqa=True, **options)

    return function


@search(80, st.integers(0, 2**32))
def test_any_shape_mask_and_layout_gives_the_definitions_result(isa, set_threads, seed):
    rng = np.random.default_rng(seed)
    batch, shared, group = rng.integers(1, [3, 3, 4])
    queries, keys, size, value_size = (int(n ** rng.random()) for n in (160, 300, 80, 80))
    queries = 1 if rng.random() < 0.25 else queries
    mask = masks(rng, batch, shared * group, queries, keys)[rng.integers(6)]
    function = attention(mask, is_causal=rng.random() < 0.5, dropout_p=rng.choice([0, 0.3]))
    shapes = (shared * group, queries, size), (shared, keys, size), (shared, keys, value_size)
    arrays = [rng.normal(size=(batch, *shape)).astype("f") for shape in shapes]
    layouts = (
        lambda x: x,
        lambda x: scattered(x, rng),
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    )
    set_threads(int(rng.integers(1, 5)))
    actual = run(function, arrays, np.float32, arrange=layouts[rng.integers(3)])
    for name, expected in run(function, arrays, np.float64).items():
        assert abs(actual[name] - expected).max() < 1e-5 * max(abs(expected).max(), 1), name


def test_rows_hidden_by_a_huge_finite_number_keep_their_gradients(isa, rng):
    arrays = [rng.normal(size=(1, 1, 4, 3)).astype("f") for _ in range(3)]
    uniform = attention(np.full((4, 4), np.finfo("f").min))
    value = ferrule.tensor(arrays[2], requires_grad=True)
    uniform(ferrule, *map(ferrule.tensor, arrays[:2]), value).sum().backward()
    assert_same({"grad": value.grad.numpy()}, {"grad": np.ones((1, 1, 4, 3))}, 1e-6)


@pytest.mark.parametrize("dtype", [ferrule.float16, ferrule.bfloat16], ids=str)
@pytest.mark.parametrize("offset", [3000, -1e5])
def test_a_float32_mask_is_not_rounded_to_16_bits(dtype, offset):
    x, mask = ferrule.randn(1, 2, 5, 8).to(dtype).requires_grad_(), ferrule.randn(5, 5) + offset
    actual = F.scaled_dot_product_attention(x, x, x, mask)
    expected = F.scaled_dot_product_attention(*[x.float()] * 3, mask)
    assert ferrule.equal(actual, expected.to(dtype))
    grads = [ferrule.autograd.grad(out.sum(), x)[0] for out in (actual, expected)]
    assert ferrule.allclose(*grads, 0.03, 0.03)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_not_a_number_spoils_its_own_query_alone(isa, bad):
    mask = ferrule.zeros(3, 200)
    mask[1, 5] = bad
    x = ferrule.randn(1, 1, 200, 4)
    out = F.scaled_dot_product_attention(x[:, :, :3], x, x, mask)[0, 0]
    assert out.isnan().tolist() == [[False] * 4, [True] * 4, [False] * 4]


def test_padding_and_other_examples_change_no_bit(isa):
    x = ferrule.randn(3, 2, 250, 16)
    lengths = ferrule.tensor([110, 250, 7])[:, None, None, None]
    padded = F.scaled_dot_product_attention(x, x, x, ferrule.arange(250) < lengths)
    alone = x[:1, :, :110]
    assert ferrule.equal(padded[:1, :, :110], F.scaled_dot_product_attention(alone, alone, alone))


def test_dropout_in_tiles_drops_the_weights_that_need_weights_shows(isa):
    layer, x = ferrule.nn.MultiheadAttention(12, 3, 0.4), ferrule.randn(105, 1, 12)
    found = []
    for need_weights in (False, True):
        ferrule.manual_seed(0)
        out, _ = layer(x, x, x, need_weights=need_weights)
        (grad,) = ferrule.autograd.grad(out.square().sum(), layer.in_proj_weight)
        found.append({"out": out.detach().numpy(), "grad": grad.numpy()})
    assert_same(*found, 1e-5)
    assert not ferrule.allclose(out, layer.eval()(x, x, x)[0], atol=0.01)


@pytest.mark.parametrize("dropout_p", [0, 0.1])
def test_no_kernel_makes_an_array_of_every_score(dropout_p):
    largest = 0

    def note(kernel, args, proceed):
        nonlocal largest
        outputs = proceed()
        largest = max([largest, *(x.numel() for x in outputs)])
        return outputs

    x = ferrule.randn(1, 2, 512, 8, requires_grad=True)
    with intercept(note):
        F.scaled_dot_product_attention(x, x, x, None, dropout_p, True).sum().backward()
    assert largest == x.numel()
