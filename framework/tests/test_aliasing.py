"""Who sees a write. Tests that take `m` run under PyTorch too, whose images are row-major."""

import contextlib
import copy
import io
import multiprocessing
import pickle
import random
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import ferrule

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

IMAGE = np.arange(96.0, dtype="f").reshape(2, 4, 3, 4)


def convolved(m, x=None):
    """A copy of the image, by way of a convolution."""
    x = m.tensor(IMAGE) if x is None else x
    return m.nn.functional.conv2d(x, m.eye(4).view(4, 4, 1, 1))


def as_twice(function):
    """Run, then optimised, then replayed."""
    compiled = ferrule.compile(function)
    return lambda *args: [compiled(*args) for _ in range(3)][-1]


MAKERS = {
    "conv2d": convolved,
    "conv1d": lambda m: m.nn.functional.conv1d(m.tensor(IMAGE).flatten(2), m.eye(4)[..., None]),
    "conv3d": lambda m: m.nn.functional.conv3d(m.ones(2, 4, 2, 3, 2), m.eye(4).view(4, 4, 1, 1, 1)),
    "resized": lambda m: m.nn.functional.interpolate(convolved(m), (4, 5), mode="bilinear"),
    "softmax": lambda m: convolved(m).softmax(1),
    "a matrix": lambda m: convolved(m)[0, :, 0] * 2,
    "a slice whose base is gone": lambda m: m.no_grad()(lambda: convolved(m)[1:])(),
}
PARTS = {
    "slice": lambda x: x[1:, 1::2, 1],
    "permuted": lambda x: x.permute(0, 2, 3, 1),
    "flattened": lambda x: x.flatten(2),
    "viewed": lambda x: x.view(2, -1)[:, 5:],
    "expanded": lambda x: x[:, :1].expand(2, 3, 3, 4),
    "diagonal": lambda x: x.diagonal(1, 2, 3),
    "one element": lambda x: x[1, 2, 1, 3],
    "detached": lambda x: x.detach(),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("export", [lambda x: x.numpy(), np.asarray, np.from_dlpack])
def test_numpy_gets_row_major_memory_and_a_write_through_its_reshape_arrives(m, make, export):
    before = (y := make(m)).tolist()
    flat = export(y).reshape(-1)
    assert y.tolist() == before
    y[-1] = 7
    assert flat[-1] == 7
    y.numpy().reshape(-1)[:] = 0
    assert not y.any()


@pytest.mark.parametrize("take", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize("wrap", [lambda f: f, as_twice])
def test_views_from_before_follow_a_write_by_numpy(m, take, wrap):
    def both():
        return (y := convolved(m)), take(y)

    y, part = (wrap(both) if m is ferrule else both)()
    y.numpy().reshape(-1)[:] *= -1
    assert part.tolist() == take(m.tensor(-IMAGE)).tolist()


def test_a_layout_that_was_asked_for_is_kept(m):
    y = m.tensor(IMAGE).contiguous(memory_format=m.channels_last)
    assert y.numpy().transpose(0, 2, 3, 1).flags.c_contiguous
    rows = (z := m.tensor(IMAGE).permute(0, 3, 1, 2).clone()).permute(0, 2, 3, 1).view(-1)
    z.numpy()[:] = 0
    assert not rows.any()


def test_a_look_through_numpy_leaves_the_gradient_alone(m):
    y = convolved(m, x := m.tensor(IMAGE, requires_grad=True)).relu()
    loss = y.view(2, -1).square().sum()
    assert y.detach().numpy().tolist() == IMAGE.tolist()
    loss.backward()
    assert x.grad.tolist() == (2 * IMAGE).tolist()


def under_no_grad(m, y, flat):
    with m.no_grad():
        y.view(2, -1)[0] = 3


WRITES = {
    "the view": lambda m, y, flat: flat.mul_(flat.detach() - 5),
    "a part of the view": lambda m, y, flat: flat[1:, 7:20].neg_().add_(9).relu_(),
    "positions in the view": lambda m, y, flat: flat.__setitem__(([1, 0], [5, 30]), 0),
    "the source": lambda m, y, flat: y.mul_(3),
    "a part of the source": lambda m, y, flat: y[:, 1].copy_(y[:, 2] * 2),
    "a second view": lambda m, y, flat: y.view(-1)[::3].zero_(),
    "the view's data": lambda m, y, flat: flat.data.clamp_(max=9),
    "a view under no_grad": under_no_grad,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("records", [False, True])
def test_a_write_after_viewing_an_image_flat_reaches_both_and_their_gradient(m, write, records):
    def program(make):
        y = make(x := m.tensor(IMAGE, requires_grad=records))
        early, flat = y[1].sum(), y.view(2, -1)
        write(m, y, flat)
        if records:
            (early + y.square().sum() + (flat * m.arange(48)).sum()).backward()
        return y, flat, x.grad if records else early

    expected = [x.tolist() for x in program(m.clone)]
    for wrap in (lambda f: f, as_twice) if m is ferrule else (lambda f: f,):
        assert [x.tolist() for x in wrap(program)(lambda x: convolved(m, x))] == expected


RESHAPES = {
    "flatten": (lambda x: x.flatten(1), True),
    "reshape": (lambda x: x.reshape(8, 12), True),
    "contiguous": (lambda x: x.contiguous(), True),
    "permuted and reshaped": (lambda x: x.permute(0, 2, 3, 1).reshape(-1, 4), False),
    "permuted and contiguous": (lambda x: x.permute(0, 2, 3, 1).contiguous(), False),
    "as tokens": (lambda x: x.flatten(2).transpose(1, 2).flatten(1), False),
}


@pytest.mark.parametrize(("take", "is_view"), RESHAPES.values(), ids=RESHAPES)
def test_a_write_to_a_reshaped_image_reaches_it_only_where_pytorch_gives_a_view(m, take, is_view):
    makers = [lambda x: convolved(m, x).relu().softmax(1)]
    if m is ferrule:
        makers += [ferrule.compile(makers[0], pure=pure) for pure in (False, True)]
    for make in makers:
        for _ in range(3):
            assert not take(y := make(m.tensor(IMAGE))).zero_().any()
            assert bool(y.any()) != is_view


HIDDEN_PERMUTATIONS = {
    "arithmetic": lambda m: convolved(m).permute(0, 2, 3, 1) + 1,
    "a clone": lambda m: convolved(m).permute(0, 2, 3, 1).clone(),
    "padding": lambda m: m.nn.functional.pad(m.tensor(IMAGE).permute(0, 3, 1, 2), (1, 1)),
    "ones_like": lambda m: m.ones_like(m.tensor(IMAGE).permute(0, 3, 1, 2)),
}


@pytest.mark.parametrize("make", HIDDEN_PERMUTATIONS.values(), ids=HIDDEN_PERMUTATIONS)
def test_a_write_to_what_pytorch_copies_from_a_permuted_result_never_reaches_that(m, make):
    y = make(m)
    with contextlib.suppress(RuntimeError):
        y.contiguous().zero_()
    assert y.any()


def test_indexing_keeps_the_order_of_the_dimensions_that_it_leaves_alone(m):
    y = m.tensor(IMAGE[0]).mT[m.tensor([1, 0])]
    y.reshape(-1).fill_(-1)
    assert not (y == -1).any()
    y.mT.view(-1)[1] = -1
    assert (y == -1).nonzero().tolist() == [[0, 1, 0]]


def reloaded(m, value, **options):
    m.save(value, file := io.BytesIO())
    return m.load(io.BytesIO(file.getvalue()), **options)


FOLLOWERS = {
    "zeros_like": lambda m, x: m.zeros_like(x),
    "full_like": lambda m, x: m.full_like(x, 2),
    "randn_like": lambda m, x: m.randn_like(x),
    "arithmetic": lambda m, x: x * 2 + x.contiguous(),
    "a broadcast operand": lambda m, x: x[0] * x,
    "lerp": lambda m, x: x.lerp(x.contiguous(), 0.7),
    "nan_to_num": lambda m, x: x.nan_to_num(),
    "a loss": lambda m, x: m.nn.BCELoss(reduction="none")(x * 0, x.contiguous() * 0),
    "flip": lambda m, x: x.flip(0),
    "sort": lambda m, x: x.sort(0).values,
    "argsort": lambda m, x: x.argsort(),
    "tensor of an array": lambda m, x: m.tensor(x.numpy()),
    "deepcopy": lambda m, x: copy.deepcopy(x),
    "deepcopy of a result": lambda m, x: copy.deepcopy(m.ones_like(x)),
    "deepcopy of a parameter": lambda m, x: copy.deepcopy(m.nn.Parameter(x)).data,
    "pickle": lambda m, x: pickle.loads(pickle.dumps(x)),
    "save": reloaded,
    "a gradient": lambda m, x: (x.requires_grad_().sum().backward(), x.grad)[1],
}


@pytest.mark.parametrize("make", FOLLOWERS.values(), ids=FOLLOWERS)
@pytest.mark.parametrize("values", [IMAGE[0, 0], IMAGE[0]], ids=["matrix", "batch"])
def test_a_result_of_a_transposed_tensor_is_transposed_too(m, make, values):
    y = make(m, m.tensor(values).mT)
    m.nn.functional.relu(y.reshape(-1).fill_(-1), inplace=True).fill_(-1)
    assert not (y == -1).any()
    y.mT.view(-1)[1] = -1
    assert (y == -1).nonzero().tolist() == [[0] * (y.ndim - 2) + [1, 0]]
    assert y.numpy().swapaxes(-1, -2).flags.c_contiguous


@pytest.mark.parametrize("pure", [False, True])
def test_a_compiled_result_of_a_transposed_tensor_is_transposed_too(pure):
    compiled = ferrule.compile(lambda x: x + 1, pure=pure)
    for x in [ferrule.ones(2, 3).t(), ferrule.ones_like(ferrule.ones(2, 3).t())] * 3:
        (y := compiled(x)).flatten().zero_()
        assert y.all()
    assert not (y := compiled(ferrule.ones(3, 2))).flatten().zero_().any() | y.any()


def test_a_maker_follows_its_memory_format(m):
    y = m.ones_like(m.ones(2, 3).t(), memory_format=m.contiguous_format)
    assert not y.flatten().zero_().any() | y.any()
    y = m.ones_like(m.tensor(IMAGE), memory_format=m.channels_last)
    assert not y.flatten().zero_().any()
    assert y.all()


DUPLICATES = {"deepcopy": lambda m, value: copy.deepcopy(value), "save": reloaded}


@pytest.mark.parametrize("duplicate", DUPLICATES.values(), ids=DUPLICATES)
@pytest.mark.parametrize("take", PARTS.values(), ids=PARTS)
@pytest.mark.parametrize("make", [lambda m: m.tensor(IMAGE), convolved])
def test_copies_share_memory_as_their_originals_do(m, duplicate, take, make):
    part, whole = duplicate(m, [take(x := make(m)), x])
    whole += 1
    assert part.tolist() == take(m.tensor(IMAGE + 1)).tolist()
    whole.numpy().reshape(-1)[:] *= 2
    assert part.tolist() == take(m.tensor(2 * IMAGE + 2)).tolist()
    assert x.tolist() == IMAGE.tolist()


@pytest.mark.parametrize("duplicate", DUPLICATES.values(), ids=DUPLICATES)
def test_copies_of_overlapping_parts_share_only_their_overlap(m, duplicate):
    x = m.arange(8)
    parts = duplicate(m, [x[:3], x[2:5], x[6:], x[:0]])
    parts[1].zero_()
    assert [part.tolist() for part in parts] == [[0, 1, 0], [0, 0, 0], [6, 7], []]


def test_tied_weights_stay_tied_on_any_device(each_device):
    model = ferrule.nn.Sequential(ferrule.nn.Embedding(3, 2), ferrule.nn.Linear(2, 3))
    model[1].weight = model[0].weight
    state = model.to(each_device).state_dict()
    for other in (copy.deepcopy(state), reloaded(ferrule, state, map_location=each_device)):
        other["0.weight"].zero_()
        assert not other["1.weight"].any()
        assert other["1.weight"].device == model[1].weight.device
        assert model[1].weight.any()


def test_pytorchs_tied_weights_stay_tied_on_any_device(torch, each_device):
    torch.save([x := torch.ones(2, 2), x[1]], file := io.BytesIO())
    whole, row = ferrule.load(io.BytesIO(file.getvalue()), each_device)
    row.zero_()
    assert whole.tolist() == [[1, 1], [0, 0]]


def test_a_deep_copy_takes_the_grad_of_a_tensor_but_a_parameter_stands_alone(m):
    x = m.ones(2, requires_grad=True)
    (x * (w := m.nn.Parameter(x.detach()))).sum().backward()
    x, w = copy.deepcopy([x, w])
    x.detach().zero_()
    assert (x.grad.tolist(), w.grad, w.tolist()) == ([1, 1], None, [1, 1])


def test_deep_copies_of_windows_and_their_source_still_refuse_a_write():
    pair = copy.deepcopy([x := ferrule.ones(4), x.unfold(0, 2, 1)])
    with pytest.raises(RuntimeError, match="would not reach both tensors"):
        pair[0].zero_()


STEPS = [
    lambda m, x: m.nn.functional.conv2d(x, m.ones(3, x.shape[1], 1, 1)),
    lambda m, x: m.nn.functional.conv2d(x, m.ones(2, x.shape[1], 3, 3), padding=1),
    lambda m, x: m.nn.functional.max_pool2d(x, 1),
    lambda m, x: m.nn.functional.pad(x, (1, 0)),
    lambda m, x: m.nn.functional.interpolate(x, (2, 3)),
    lambda m, x: m.cat([x, x], 1),
    lambda m, x: x + 1,
    lambda m, x: x + x.contiguous(),
    lambda m, x: x[:1, :1] * x,
    lambda m, x: copy.deepcopy(x),
    lambda m, x: x.clone(),
    lambda m, x: x.double().float(),
    lambda m, x: m.ones_like(x),
    lambda m, x: x.flip(3),
    lambda m, x: x[m.tensor([1, 0])],
    lambda m, x: x[:, m.tensor([1, 0])],
    lambda m, x: x.sort(1).values,
    lambda m, x: x.masked_fill(x > 1, 0),
    lambda m, x: m.nn.functional.dropout(x.clamp(0, 0), 0.5),
    lambda m, x: x.permute(0, 2, 3, 1),
    lambda m, x: x.permute(0, 3, 1, 2),
    lambda m, x: x.contiguous(),
    lambda m, x: x.contiguous(memory_format=m.channels_last),
    lambda m, x: x.flatten(1).view(x.shape),
    lambda m, x: x.reshape(-1, x.shape[-1]).view(x.shape),
    lambda m, x: x.reshape(-1).view(x.shape),
]


@pytest.mark.slow
def test_random_layouts_and_a_write_give_pytorchs_values_or_an_error(torch):
    def program(m, seed):
        draws, tensors = random.Random(seed), [m.tensor(IMAGE % 3)]
        for _ in range(draws.randint(2, 5)):
            tensors.append(draws.choice(STEPS)(m, tensors[-1]))
        draws.choice(tensors[-2:])[1].fill_(-1)
        return [x.tolist() for x in tensors]

    refused, differing = 0, []
    for seed in range(10_000):
        try:
            if program(ferrule, seed) != program(torch, seed):
                differing.append(seed)
        except RuntimeError as error:
            if "would not reach both tensors" not in str(error):
                raise
            refused += 1
    assert not differing
    assert refused < 1000


def test_a_write_through_a_flat_view_is_noticed_by_a_gradient_that_needs_the_source(m):
    y = convolved(m, m.tensor(IMAGE, requires_grad=True)).sigmoid()
    y.view(2, -1).zero_()
    with pytest.raises(RuntimeError, match=r"in ?place"):
        y.sum().backward()


def test_backward_lets_a_write_through_data_pass_and_uses_the_new_values(m):
    w = m.tensor([1.0, 2, 3], requires_grad=True)
    loss = (w * w).sum()
    w.data.mul_(2)
    w.data[:1] += 1
    w.data[[2]] = 0
    loss.backward()
    assert w.grad.tolist() == [6, 8, 0]


def test_a_write_to_data_that_an_op_has_saved_is_noticed(m):
    data = m.ones(2).data
    loss = (m.ones(1, requires_grad=True) * data[:1]).sum()
    data.zero_()
    with pytest.raises(RuntimeError, match=r"in ?place"):
        loss.backward()


def test_a_result_may_be_given_other_data(m):
    y = (w := m.tensor([-2.0, 3], requires_grad=True)) * 2
    y.data = y.data.sign()
    (y * y).sum().backward()
    assert w.grad.tolist() == [-4, 4]


def test_addresses_tell_who_shares_memory(m):
    y = convolved(m)
    assert y.view(-1).data_ptr() == y.data_ptr() == y[0, 1].data_ptr() - 48 != y.clone().data_ptr()


def test_windows_refuse_a_write_that_would_not_reach_their_source():
    with pytest.raises(RuntimeError, match="would not reach both tensors"):
        (x := ferrule.ones(4)).unfold(0, 2, 1).zero_()
    assert x.zero_().tolist() == [0] * 4


def test_a_forked_process_trains_a_model_in_shared_memory():
    model = ferrule.nn.Linear(2, 1, bias=False)
    row = ferrule.nn.init.ones_(model.weight).detach()[0]
    optimizer = ferrule.optim.SGD(model.share_memory().parameters(), lr=1)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: optimizer(model(ferrule.tensor([2.0, 3])).sum())
    )
    child.start()
    child.join()
    assert (model.weight.is_shared(), row.tolist()) == (True, [-1, -2])
    with pytest.raises(RuntimeError, match="cannot be sent"):
        ForkingPickler.dumps(model)
