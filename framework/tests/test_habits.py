"""Calls that scripts written for PyTorch make in passing."""

import math

import pytest

import ferrule
from ferrule import data
from ferrule.nn import functional as F
from pytest_leeway import assert_close


def test_constants_and_descriptions():
    x = ferrule.tensor([ferrule.pi, ferrule.inf, ferrule.nan], dtype=ferrule.float64)
    assert repr(x.tolist()) == repr([math.pi, math.inf, math.nan])
    assert ferrule.numel(x) == 3
    assert (ferrule.is_floating_point(x), ferrule.is_floating_point(x > 0)) == (True, False)


def test_seeding_cuda_needs_no_gpu():
    ferrule.manual_seed(3)
    expected = ferrule.rand(2).tolist()
    ferrule.cuda.manual_seed_all(3)
    assert ferrule.rand(2).tolist() == expected
    assert ferrule.cuda.device_count() == ferrule.cuda.is_available()


def test_options_that_ferrule_has_no_need_of_change_nothing(tmp_path):
    loader = data.DataLoader(range(3), 3, pin_memory=True, persistent_workers=True)
    ferrule.save(list(loader), tmp_path / "batches")
    assert ferrule.load(tmp_path / "batches", weights_only=False)[0].tolist() == [0, 1, 2]


def test_randint_like_takes_one_bound_or_two():
    ferrule.manual_seed(0)
    x = ferrule.zeros(2, 50)
    assert ferrule.randint_like(x, 3).unique().tolist() == [0, 1, 2]
    drawn = ferrule.randint_like(x, 3, 5)
    assert (drawn.unique().tolist(), drawn.shape, drawn.dtype) == ([3, 4], x.shape, x.dtype)


def test_gumbel_softmax_picks_each_class_by_its_probability_with_the_soft_gradient():
    def sample(hard):
        ferrule.manual_seed(0)
        logits = ferrule.tensor([0.1, 0.2, 0.7]).log().requires_grad_()
        out = F.gumbel_softmax(logits.expand(4000, 3), 0.5, hard)
        out[:, 0].mean().backward()
        return out.detach(), logits.grad.numpy()

    (soft, soft_grad), (hard, hard_grad) = sample(False), sample(True)
    assert hard.equal(F.one_hot(soft.argmax(1), 3).float())
    assert_close(hard.mean(0).numpy(), [0.1, 0.2, 0.7], rtol=0, atol=0.03)  # 4 standard errors
    assert_close(hard_grad, soft_grad)
    assert soft_grad[0] > 0 > soft_grad[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.mv(x), r"mv: expected a matrix and a vector, got \(2, 3\)"),
        (lambda x: x.addmm(x, x.T), r"addmm: .*\(2, 3\)"),
        (lambda x: x[0, :2].double().addmm(x, x.T), "addmm: .* input is float64"),
        (lambda x: x.baddbmm(x, x.T), "baddbmm: both operands must have 3 dimensions"),
        (lambda x: ferrule.cdist(x, x.T), "cdist: expected rows of one length"),
        (lambda x: x.diff(-1), "diff: n cannot be negative"),
    ],
)
def test_a_bad_call_names_the_op(call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call(ferrule.ones(2, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, images: x.softmax(1),
        lambda x, images: x[0, 0].log_softmax(0),
        lambda x, images: x.transpose(1, 2).softmax(-1),
        lambda x, images: F.instance_norm(x),
        lambda x, images: images.softmax(1),
        lambda x, images: images[0],
        lambda x, images: images.chunk(2, 1)[0],
        lambda x, images: images.view(2, 2, 2, 3, 3),
        lambda x, images: images.unsqueeze(1),
    ],
)
def test_view_takes_what_pytorch_would_have_laid_out_by_rows(make):
    x = ferrule.randn(2, 4, 3, 3)
    out = make(x, F.conv2d(x, ferrule.randn(4, 4, 1, 1)))
    assert out.view(-1).tolist() == out.numpy().ravel().tolist()


def test_view_still_refuses_heads_that_were_swapped_by_hand():
    with pytest.raises(RuntimeError, match="use reshape"):
        ferrule.ones(2, 3, 4, 5).transpose(1, 2).view(2, 4, 15)


def test_a_modules_members_are_also_dicts_that_can_be_changed(m):
    nn = m.nn
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Tanh(), nn.Sigmoid())
    model._modules["1"] = nn.ReLU()
    del model._modules["2"]
    model[0]._parameters["bias"] = nn.Parameter(m.tensor([3.0]))
    model[0]._buffers["running_mean"] = m.tensor([1.0])
    assert model.eval()(m.ones(1, 1)).item() == 3
    assert (list(model._modules), list(model[0]._parameters)) == (["0", "1"], ["weight", "bias"])
    model._modules = {"last": model._modules.pop("1")}
    assert [name for name, _ in model.named_children()] == ["last"]


def test_parameters_pass_through_a_vector(m):
    layer, utils = m.nn.Linear(2, 1), m.nn.utils
    utils.vector_to_parameters(m.arange(3.0), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1]], [2])
    assert utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2]


def test_other_names_for_the_same_things(m):
    m.random.manual_seed(5)
    assert m.initial_seed() == 5
    assert m.nn.init._calculate_fan_in_and_fan_out(m.ones(2, 3, 5)) == (15, 10)
    assert m.nn.functional.relu_(x := -m.ones(1)) is x
    assert x.item() == 0


def test_a_compiled_module_gives_its_original():
    assert ferrule.compile(layer := ferrule.nn.ReLU())._orig_mod is layer


def test_print_options(m):
    try:
        m.set_printoptions(precision=2, threshold=3, edgeitems=1, sci_mode=True)
        assert str(m.arange(4.0)).replace(" ", "").replace("...,", "...") == (
            "tensor([0.00e+00,...3.00e+00])"
        )
    finally:
        m.set_printoptions(profile="default")
    assert str(m.tensor([0.12345678])) == "tensor([0.1235])"
