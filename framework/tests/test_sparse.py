"""Sparse tensors: what they hold, their gradients, and how they are stored and exchanged."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest

import ferrule
from ferrule import nn
from ferrule.nn import functional as F
from pytest_leeway import assert_close

pytestmark = pytest.mark.filterwarnings(
    "error::ferrule.sparse.DenseFallbackWarning", "ignore:Sparse (CS|invariant)"
)

MATRIX = [[0.0, 1.0, 0.0], [2.0, 0.0, -3.0]]
MAKERS = {
    "coo": lambda m: m.tensor(MATRIX).to_sparse(),
    "repeats": lambda m: m.sparse_coo_tensor([[0, 1, 0], [1, 0, 1]], [1.0, 2.0, -3.0], (2, 3)),
    "csr": lambda m: m.tensor(MATRIX).to_sparse_csr(),
    "csc": lambda m: m.tensor(MATRIX).to_sparse_csc(),
    "hybrid": lambda m: m.tensor([[0.0, 0.0, 0.0], MATRIX[1]]).to_sparse(1),
    "empty": lambda m: m.sparse_coo_tensor(size=(2, 3)),
}
EVERY = " ".join(MAKERS)
COO = "coo repeats hybrid empty"
MATRICES = "coo repeats csr empty"


def described(x):
    """The layout, and the entries in order."""
    x, layout = x.detach(), str(x.layout).split(".")[1]
    if layout == "strided":
        return x.tolist()
    entries = x.to_sparse().coalesce()
    return layout, tuple(x.shape), entries.indices().tolist(), entries.values().tolist()


def evaluated(m, source, s):
    x, d = m.arange(6.0).reshape(2, 3) - 2, m.arange(6.0).reshape(3, 2)
    return eval(source, {"m": m, "s": s, "x": x, "d": d, "other": x.relu().to_sparse()})


# Each expression, and the kinds of tensor for which PyTorch has it.
RESULTS = {
    "s.to_dense()": EVERY,
    "s.to_sparse()": EVERY,
    "s.to_sparse_csr()": "coo repeats csr csc empty",
    "s.to_sparse_csc()": "coo repeats csr csc empty",
    "s.double().clone()": EVERY,
    "(s * 0.6).long()": COO,
    "s.clone().zero_()": EVERY,
    "s.clone().mul_(3)": EVERY,
    "s.clone().add_(s, alpha=2)": COO + " csr",
    "s + s.clone()": COO + " csr",
    "s - other": "coo repeats empty",
    "s * other": "coo empty",
    "x + s": COO + " csr",
    "s * x": "coo repeats csr empty",
    "x[0] * s": "coo repeats empty",
    "-s * 2": EVERY,
    "s / 4": COO,
    "s * m.inf": "coo csr csc empty",
    "s.abs()": EVERY,
    "s.t()": "coo repeats csr csc empty",
    "s.sum()": EVERY,
    "s.sum(0)": "coo repeats hybrid",
    "m.sparse.sum(s, 1)": "coo repeats hybrid",
    "s @ d": MATRICES + " csc",
    "s @ d[:, 0]": MATRICES,
    "d @ s": MATRICES + " csc",
    "m.addmm(d[:2], s, d, beta=2, alpha=3)": MATRICES,
    "m.sparse.addmm(d[:2], s, d, beta=2, alpha=3)": MATRICES,
    "m.nn.functional.linear(s, x, d[0])": MATRICES,
}
GRADIENTS = {
    "s @ d": MATRICES,
    "d @ s": MATRICES,
    "m.sparse.mm(s, d)": MATRICES,
    "m.sparse.mm(d, s)": "coo repeats",
    "m.sparse.addmm(d[:2], s, d, alpha=3)": MATRICES,
    "s.to_dense()": COO + " csr",
    "(s * x).to_dense()": "coo repeats csr",
    "s.t().to_dense()": "coo repeats csr",
    "s.coalesce().values()": COO,
    "s.values()": "coo csr",
    "s.sum()": "coo repeats csr",
    "m.sparse.sum(s)": "coo repeats hybrid",
    "m.sparse.sum(s, 0).to_dense()": "coo repeats",
    "x + s": "coo repeats csr",
}


@pytest.mark.parametrize("source", RESULTS)
def test_results_have_pytorchs_layout_and_entries(source, torch):
    for kind in RESULTS[source].split():
        ours, theirs = (described(evaluated(m, source, MAKERS[kind](m))) for m in (ferrule, torch))
        assert ours == theirs, kind


@pytest.mark.parametrize("source", GRADIENTS)
def test_gradients_have_pytorchs_layout_and_entries(source, torch):
    def gradient(m, kind):
        out = evaluated(m, source, s := MAKERS[kind](m).requires_grad_())
        out.backward(m.arange(1.0, out.numel() + 1).reshape(out.shape))
        return described(s.grad)

    for kind in GRADIENTS[source].split():
        assert gradient(ferrule, kind) == gradient(torch, kind), kind


def test_the_parts_of_each_layout(m):
    coo, csr, csc = (MAKERS[kind](m) for kind in ("coo", "csr", "csc"))
    assert (coo.indices().tolist(), coo.values().tolist()) == ([[0, 1, 1], [1, 0, 2]], [1, 2, -3])
    assert (csr.crow_indices().tolist(), csr.col_indices().tolist()) == ([0, 1, 3], [1, 0, 2])
    assert (csc.ccol_indices().tolist(), csc.row_indices().tolist()) == ([0, 1, 2, 3], [1, 0, 1])
    assert [x.is_sparse for x in (coo, csr, coo.to_dense())] == [True, False, False]
    assert (csr.layout, csr.is_sparse_csr, csr._nnz()) == (m.sparse_csr, True, 3)
    hybrid, repeats = MAKERS["hybrid"](m), MAKERS["repeats"](m)
    assert (hybrid.sparse_dim(), hybrid.dense_dim()) == (1, 1)
    assert (repeats._nnz(), repeats.is_coalesced(), repeats.coalesce()._nnz()) == (3, False, 2)
    with pytest.raises(RuntimeError, match="coalesce"):
        repeats.values()
    assert m.sparse_coo_tensor([[4], [1]], [7]).shape == (5, 2)
    assert m.sparse_csr_tensor([0, 1, 1], [6], [7]).shape == (2, 7)


def test_values_are_shared_with_the_tensor_that_gave_them(m):
    values = m.tensor([1.0, 2.0])
    s = m.sparse_coo_tensor([[0, 2]], values, (3,), is_coalesced=True)
    s.values().add_(1)
    assert (values.tolist(), s.to_dense().tolist()) == ([2, 3], [2, 0, 3])


def test_a_write_to_values_that_a_gradient_needs_is_an_error():
    s, x = MAKERS["csr"](ferrule), ferrule.ones(3, 2, requires_grad=True)
    out = (s @ x).sum()
    s.values().mul_(2)
    with pytest.raises(RuntimeError, match="changed in place"):
        out.backward()


@pytest.mark.parametrize(
    "source",
    [
        "s.mul_(3)",
        "s.div_(2)",
        "s.neg_()",
        "s.add_(s.clone())",
        "s.zero_()",
        "s.copy_(s * 2)",
        "s.detach().mul_(2)",
        "s.detach().zero_()",
        "s.t().mul_(2)",
        "s.to_sparse_csr().mul_(2)",
        "s.to_sparse_csr().t().mul_(2)",
        "s.to_sparse_csr().to_sparse().values().mul_(2)",
    ],
)
def test_a_write_reaches_the_tensors_that_it_does_in_pytorch(source, torch):
    def written(m):
        values = m.tensor([1.0, 2.0])
        s = m.sparse_coo_tensor([[0, 1], [2, 0]], values, is_coalesced=True)
        evaluated(m, source, s)
        return values.tolist(), described(s)

    assert written(ferrule) == written(torch)


@pytest.mark.parametrize("source", ["a @ b", "m.sparse.mm(a, b)"])
def test_sparse_times_sparse_has_pytorchs_entries_and_gradients(source, torch):
    def results(m):
        a = MAKERS["coo"](m).requires_grad_()
        b = m.tensor([[3.0, 1.0], [0.0, 4.0], [2.0, 0.0]]).to_sparse().requires_grad_()
        with warnings.catch_warnings(action="ignore"):
            out = eval(source, {"m": m, "a": a, "b": b})  # Its entry at [1, 0] cancels to zero.
        out.to_dense().sum().backward()
        return described(out), a.grad.to_dense().tolist(), b.grad.to_dense().tolist()

    assert results(ferrule) == results(torch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 2]], [1.0, 1.0], (2,)), "index 2 is out of range"),
        (([[-1]], [1.0], (2,)), "index -1 is out of range"),
        (([[0, 1]], [1.0], (2,)), "indices for 2 entries"),
        (([[0.5]], [1.0], (2,)), "must be integers"),
        (([[0]], [1.0], (2, 2)), "does not fit"),
        (([[0], [0]], [1.0], (2**32, 2**32)), "int64 can count"),
        (([0, 2, 1], [0], [1.0], (2, 2)), "must rise from 0 to 1"),
        (([0, 2], [1, 0], [1.0, 1.0], (1, 2)), "within each row must rise"),
        (([0, 1], [0], [1.0], (2, 2)), "needs 3 compressed indices"),
        (([0, 1], [2], [1.0], (1, 2)), "index 2 is out of range"),
    ],
)
def test_parts_that_do_not_fit_are_refused(arguments, message):
    make = ferrule.sparse_coo_tensor if len(arguments) == 3 else ferrule.sparse_csr_tensor
    with pytest.raises(RuntimeError, match=message):
        make(*arguments)


@pytest.mark.parametrize(
    "source",
    ["s.numpy()", "s.data_ptr()", "s.stride()", "s.share_memory_()", "s.t_()", "s.__dlpack__()"],
)
def test_what_needs_strided_memory_is_refused(source):
    with pytest.raises(TypeError, match="this tensor is sparse"):
        evaluated(ferrule, source, MAKERS["coo"](ferrule))


def test_printing_shows_the_parts():
    assert repr(MAKERS["csr"](ferrule)) == (
        "tensor(crow_indices=[0, 1, 3],\n"
        "       col_indices=[1, 0, 2],\n"
        "       values=[ 1.,  2., -3.],\n"
        "       size=(2, 3), nnz=3, layout=ferrule.sparse_csr)"
    )


def reloaded(x):
    ferrule.save({"x": x}, file := io.BytesIO())
    return ferrule.load(io.BytesIO(file.getvalue()))["x"]


@pytest.mark.parametrize("way", [reloaded, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_stored_tensor_comes_back_as_it_was(way):
    for make in MAKERS.values():
        back = way(s := make(ferrule).half())
        shown = repr(s)
        s._values().zero_()
        assert repr(back) == shown
        assert not s.is_sparse or back.is_coalesced() == s.is_coalesced()


@pytest.mark.parametrize("kind", ["coo", "csr"])
def test_a_sparse_buffer_is_loaded_converted_and_moved(kind, each_device):
    source, target = nn.Module(), nn.Module()
    source.register_buffer("graph", MAKERS[kind](ferrule))
    target.register_buffer("graph", MAKERS[kind](ferrule).zero_())
    target.to(each_device, ferrule.float64).load_state_dict(reloaded(source.state_dict()))
    assert (target.graph.device.type, target.graph.dtype) == (each_device, ferrule.float64)
    assert described(target.graph.cpu()) == described(source.graph)


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil"])
def test_scipy_gets_and_gives_the_same_matrix(form):
    scipy = pytest.importorskip("scipy.sparse")
    # Out of order, with two entries at one place.
    theirs = scipy.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 0, 3]), (2, 4)).asformat(form, True)
    ours = ferrule.sparse.from_scipy(theirs)
    back = ferrule.sparse.to_scipy(ours)
    assert back.format == form.replace("lil", "coo")
    assert ours.to_dense().tolist() == back.toarray().tolist() == [[0, 0, 0, 0], [2, 0, 5, 0]]


@pytest.mark.parametrize("layout", [ferrule.sparse_coo, ferrule.sparse_csr, ferrule.sparse_csc])
@pytest.mark.parametrize("columns", [1, 70])
def test_a_matmul_that_is_shared_among_threads_is_right(layout, columns, set_threads, rng):
    set_threads(3)
    a = rng.normal(size=(301, 200)).astype("f") * (rng.random((301, 200)) < 0.1)
    b = rng.normal(size=(200, columns)).astype("f")
    out = ferrule.tensor(a).to_sparse(layout=layout) @ ferrule.tensor(b)
    assert_close(out.numpy(), a.astype(np.float64) @ b, rtol=0, atol=2e-5)


def test_a_vast_matrix_is_never_made_dense():
    size, values = 10**6, ferrule.tensor([2.0, 3.0], requires_grad=True)
    s = ferrule.sparse_coo_tensor([[5, size - 1], [7, 0]], values, (size, size))
    x = ferrule.ones(size, 1, requires_grad=True)
    (ferrule.sparse.mm((s + s.t()) * 2, x).sum() + ferrule.sparse.sum(s)).backward()
    assert (values.grad.tolist(), x.grad[7].item()) == ([5, 5], 4)
    with pytest.raises(RuntimeError, match=r"use ferrule\.sparse\.mm"):
        s @ x


@pytest.mark.parametrize("pure", [False, True])
def test_a_compiled_function_sees_each_new_sparse_tensor(pure):
    layer = nn.Linear(3, 2).requires_grad_(False)
    compiled = ferrule.compile(lambda s: F.relu(layer(s * 2)), pure=pure)
    for _ in range(4):
        x = ferrule.randn(2, 3)
        assert_close(compiled(x.to_sparse_csr()).numpy(), layer(x * 2).relu().numpy(), atol=1e-5)
