"""Attention in tiles on CUDA, against its definition in float64."""

import shutil

import numpy as np
import pytest
from cuda_on_host import SOURCES, emulated_backend
from op_cases import FLOAT32, assert_same, scattered

import ferrule
from ferrule import _backends
from ferrule.nn import functional as F

PRECISION = {"float32": FLOAT32, "float16": 4 * 2**-10, "bfloat16": 4 * 2**-7}
each_dtype = pytest.mark.parametrize("dtype", PRECISION)


def check(dtype, rng, sizes, mask=None, causal=False, arrange=lambda x: x, dropout_p=0):
    batch, heads, key_heads, queries, keys, depth, width = sizes
    shapes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, width)]
    arrays = [rng.normal(size=(batch, *shape)) for shape in (*shapes, (heads, queries, width))]

    def results(device, wanted):
        *inputs, grad, offsets = (
            x if x is None else ferrule.tensor(x).to(getattr(ferrule, dtype)).to(device, wanted)
            for x in (*arrays, mask)
        )
        inputs = [arrange(x).detach().requires_grad_() for x in inputs]
        ferrule.manual_seed(0)
        out = F.scaled_dot_product_attention(*inputs, offsets, dropout_p, causal, enable_gqa=True)
        out.backward(arrange(grad))
        found = dict(zip("oqkv", (out.detach(), *(x.grad for x in inputs)), strict=True))
        assert {x.dtype for x in found.values()} == {wanted}
        return {name: x.cpu().double().numpy() for name, x in found.items()}

    actual = results("cuda", getattr(ferrule, dtype))
    assert_same(actual, results("cpu", ferrule.float64), PRECISION[dtype])


@each_dtype
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        (2, 4, 2, 5, 7, 8, 16),
        (1, 1, 1, 150, 135, 24, 8),  # several blocks, and tiles that end early
        (1, 2, 1, 1, 70, 128, 72),  # the wide tiles
        (1, 1, 1, 20, 40, 140, 131),  # heads that take several tiles, and need padding
    ],
    ids=str,
)
def test_each_size_of_head_and_sequence(sizes, causal, dtype, cuda, rng):
    check(dtype, rng, sizes, causal=causal)


@each_dtype
@pytest.mark.parametrize("sizes", [(1, 3, 1, 131, 71, 8, 8), (2, 2, 2, 1, 9, 72, 8)], ids=str)
def test_dropout_keeps_the_weights_that_the_cpu_keeps(sizes, dtype, cuda, rng):
    check(dtype, rng, sizes, causal=sizes[3] > 1, dropout_p=0.3)


@each_dtype
@pytest.mark.parametrize(
    ("sizes", "causal"),
    [
        ((2, 4, 2, 1, 1, 4, 4), False),
        ((1, 2, 1, 1, 9, 8, 8), True),
        ((2, 2, 1, 1, 150, 128, 24), False),  # keys in several parts
        ((1, 1, 1, 1, 300, 12, 64), False),
    ],
    ids=str,
)
def test_one_query_shares_its_keys_among_blocks(sizes, causal, dtype, launched, rng):
    check(dtype, rng, sizes, causal=causal)
    assert launched.count("attention_decode") == 1


@each_dtype
@pytest.mark.parametrize("is_wide", [False, True])
def test_decoding_reads_a_cache_in_place_with_any_mask(dtype, is_wide, launched, rng):
    query, cache = (
        ferrule.tensor(rng.normal(size=shape)).to(getattr(ferrule, dtype))
        for shape in [(4, 1, 2, 128), (2, 4, 160, 1, 128)]
    )
    mask = ferrule.tensor(rng.normal(size=(4, 1, 1, 150))).float()
    mask[0] = mask[1, ..., :140] = mask[2, ..., 3:] = -np.inf
    mask[3] = -1e30
    mask = mask if is_wide else mask.to(query.dtype)

    def attend(query, cache, mask):
        inputs = (x.transpose(1, 2) for x in (query, cache[0, :, :150], cache[1, :, :150]))
        return F.scaled_dot_product_attention(*inputs, mask, enable_gqa=True)

    out = attend(query.cuda(), cache.cuda(), mask.cuda())
    assert launched == ["attention_decode"]
    expected = attend(query.double(), cache.double(), mask.double()).numpy()
    assert_same({"out": out.cpu().double().numpy()}, {"out": expected}, PRECISION[dtype])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 70, 149])
def test_decoding_loses_no_score_that_is_not_finite(bad, place, cuda):
    query, key = ferrule.ones(1, 1, 1, 128), ferrule.ones(1, 1, 150, 128)
    value = key.cuda()
    key[0, 0, place, 5] = bad
    assert F.scaled_dot_product_attention(query.cuda(), key.cuda(), value).isnan().all()


@each_dtype
def test_masks_that_hide_a_tile_or_a_whole_row(dtype, cuda, rng):
    mask = rng.normal(size=(2, 1, 9, 80))
    mask[:, :, 0] = mask[:, :, 1, :70] = mask[1, :, :, 75:] = -np.inf
    check(dtype, rng, (2, 2, 1, 9, 80, 8, 8), mask)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_row_that_a_finite_mask_swamps_weighs_all_keys_alike(dtype, cuda, rng):
    mask = np.zeros((3, 40))
    mask[1] = -1e30
    check(dtype, rng, (1, 1, 1, 3, 40, 8, 8), mask)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_tiles_of_16_bit_floats_read_a_float32_mask_as_it_is(dtype, launched, rng):
    x, grad = ferrule.tensor(rng.normal(size=(2, 1, 2, 9, 8))).to(getattr(ferrule, dtype))
    mask = ferrule.tensor(rng.normal(size=(9, 9)) + 3000).float()
    mask[1] = ferrule.finfo(ferrule.float32).min

    def results(x, mask):
        out = F.scaled_dot_product_attention(x.requires_grad_(), x, x, mask)
        found = {"out": out.detach(), "x": ferrule.autograd.grad(out, x, grad.to(x))[0]}
        return {name: y.cpu().double().numpy() for name, y in found.items()}

    assert_same(results(x.cuda(), mask.cuda()), results(x.double(), mask), PRECISION[dtype])
    assert launched[0] == f"attention_{dtype}x64"


def random_problems(rng, count, longest):
    for _ in range(count):
        batch, group, key_heads = rng.integers(1, 3, 3).tolist()
        lengths, widths = (
            rng.integers(2, longest, 2).tolist(),
            rng.choice([3, 8, 16, 65], 2).tolist(),
        )
        sizes = batch, group * key_heads, key_heads, *lengths, *widths
        shape = [rng.choice([1, size]) for size in (*sizes[:2], *lengths)]
        mask = rng.normal(size=shape) if rng.random() < 0.5 else None
        yield rng.choice(list(PRECISION)), rng, sizes, mask, bool(rng.integers(2))


def test_random_problems_in_random_layouts(cuda, rng):
    layouts = [
        lambda x: scattered(x, rng),
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    ]
    for problem in random_problems(rng, 6, 40):
        check(*problem, layouts[rng.integers(2)])


@pytest.mark.slow
def test_long_random_problems_in_the_other_thread_order(monkeypatch, rng):
    monkeypatch.setitem(_backends.active, "cuda", emulated_backend(reverse_threads=True))
    monkeypatch.setattr(_backends.cuda.arrays, "MAX_BLOCKS", 3)
    for problem in random_problems(rng, 12, 300):
        check(*problem)


@pytest.mark.slow
@pytest.mark.parametrize("left_out", ["finish_copies();", "finish_copies();\n    __syncthreads();"])
def test_the_emulation_catches_a_tile_that_is_read_too_soon(left_out, tmp_path, monkeypatch):
    tiles = shutil.copytree(SOURCES, tmp_path / "cuda") / "tiles.cuh"
    assert tiles.read_text().count(left_out) == 1
    kept = "finish_copies();" if "sync" in left_out else ""
    tiles.write_text(tiles.read_text().replace(left_out, kept))
    monkeypatch.setitem(_backends.active, "cuda", emulated_backend(sources=tiles.parent))
    x = ferrule.ones(1, 1, 70, 64).cuda()
    assert F.scaled_dot_product_attention(x, x, x).cpu().isnan().any()


def test_before_sm_80_halves_are_computed_in_float32(cuda_on_host, monkeypatch, rng):
    driver, names = _backends.get("cuda").driver, []
    driver.has_mma, launch = False, driver.launch
    monkeypatch.setattr(driver, "launch", lambda *args: (names.append(args[1]), launch(*args)))
    check("bfloat16", rng, (1, 2, 1, 5, 7, 8, 6))
    assert {name.rpartition("_")[2] for name in names if "x" in name} == {"float32x64"}


def test_nothing_as_large_as_the_scores_is_made_or_uploaded(cuda, monkeypatch):
    x = ferrule.ones(1, 1, 256, 8, device=cuda, requires_grad=True)
    driver, sizes = _backends.get(cuda).driver, []
    allocate = driver.allocate
    monkeypatch.setattr(driver, "allocate", lambda size: (sizes.append(size), allocate(size))[1])
    monkeypatch.setattr(driver, "upload", None)
    F.scaled_dot_product_attention(x, x, x, is_causal=True).sum().backward()
    assert max(sizes) == 256 * 8 * 4
