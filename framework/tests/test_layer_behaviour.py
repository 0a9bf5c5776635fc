"""What layers promise beyond their values: randomness, padding, layout and replay."""

import copy
import math

import numpy as np
import pytest
from op_cases import FLOAT32, assert_same

import ferrule
from ferrule import nn
from ferrule._core.dispatch import intercept
from ferrule._layout import is_dense
from ferrule.nn import functional as F
from ferrule.nn.utils import rnn


@pytest.fixture(autouse=True)
def seeded():
    ferrule.manual_seed(0)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 2, 1, 0)])
def test_dropout_zeroes_its_share_and_passes_the_gradient_through_the_rest(device, order):
    x = ferrule.ones(5, 10, 8, 25, device=device, requires_grad=True)
    out = nn.Dropout(0.75)(x.permute(order))
    out.sum().backward()
    assert set(out.flatten().tolist()) == {0, 4}
    assert (out == 0).sum().item() == pytest.approx(7500, abs=200)  # 4.6 standard deviations
    assert x.grad.permute(order).tolist() == out.tolist()


def test_dropout_follows_the_seed_and_rests_in_eval():
    x, layer = ferrule.ones(64), nn.Dropout()
    first, second = layer(x).tolist(), layer(x).tolist()
    ferrule.manual_seed(0)
    assert layer(x).tolist() == first != second
    assert layer.eval()(x) is x
    assert F.dropout(x, 1, inplace=True).tolist() == x.tolist() == [0] * 64


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Dropout1d, (8, 8, 3)), (nn.Dropout2d, (8, 8, 3, 2))]
)
def test_channel_dropout_takes_whole_channels(layer, shape):
    channels = layer()(ferrule.ones(shape)).reshape(64, -1).tolist()
    assert {frozenset(channel) for channel in channels} == {frozenset([0]), frozenset([2])}


def test_recurrent_dropout_acts_between_layers_in_training():
    x, single, stacked = (
        ferrule.randn(3, 2, 4),
        nn.GRU(4, 8, dropout=0.5),
        nn.GRU(4, 8, 2, dropout=0.5),
    )
    assert single(x)[0].tolist() == single(x)[0].tolist()
    assert stacked(x)[0].tolist() != stacked(x)[0].tolist()
    assert stacked.eval()(x)[0].tolist() == stacked(x)[0].tolist()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_padded_sequence_gives_what_it_does_alone_whatever_the_padding_holds(kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True)
    sequences = [ferrule.randn(length, 3) for length in (2, 5, 0, 1)]
    out, _ = layer(rnn.pad_sequence(sequences, True, math.nan), lengths=[2, 5, 0, 1])
    out.sum().backward()
    together = {name: x.grad.numpy() for name, x in layer.named_parameters()}
    layer.zero_grad()
    alone = [layer(x)[0] if len(x) else ferrule.zeros(0, 8) for x in sequences]
    (expected := rnn.pad_sequence(alone, True)).sum().backward()
    assert_same(
        together | {"out": out.detach().numpy()},
        {name: x.grad.numpy() for name, x in layer.named_parameters()}
        | {"out": expected.detach().numpy()},
        FLOAT32,
    )


def test_unpacking_trims_to_the_longest_sequence_or_pads_to_a_given_length():
    packed = rnn.pack_padded_sequence(ferrule.ones(2, 3), np.array([1, 2]), batch_first=True)
    out, lengths = rnn.pad_packed_sequence(packed, True, -1)
    assert (out.tolist(), lengths.tolist()) == ([[1, -1], [1, 1]], [1, 2])
    packed = rnn.pack_sequence([ferrule.ones(1), ferrule.ones(2)])
    assert rnn.pad_packed_sequence(packed, total_length=3)[0].tolist() == [[1, 1], [0, 1], [0, 0]]


def test_is_causal_needs_no_mask():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8, 0), ferrule.randn(5, 2, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    assert layer(x, is_causal=True).tolist() == layer(x, mask).tolist() != layer(x).tolist()


def test_a_sequence_that_is_all_padding_spoils_no_gradient():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), ferrule.randn(2, 3, 4)
    out, weights = layer(x, x, x, ferrule.tensor([[True] * 3, [False] * 3]))
    out.sum().backward()
    assert (out[0].abs().sum().item(), weights[0].sum().item()) == (0, 0)
    assert all(x.grad.isfinite().all() for x in layer.parameters())


def test_empty_batches_pass_through_forward_and_backward():
    images, tokens = ferrule.ones(0, 4, 2, 2), ferrule.ones(3, 0, 4)
    norms = nn.BatchNorm2d(4), nn.InstanceNorm2d(4, affine=True), nn.GroupNorm(2, 4)
    for layer, x in [
        *((norm, images) for norm in norms),
        (nn.TransformerEncoderLayer(4, 2), tokens),
    ]:
        (out := layer(x)).sum().backward()
        assert out.shape == x.shape
        assert not any(parameter.grad.any() for parameter in layer.parameters())
    assert norms[0].running_var.tolist() == [1] * 4


def test_a_pretrained_embedding_is_frozen_and_keeps_its_padding_row():
    layer = nn.Embedding.from_pretrained(ferrule.tensor([[1.0], [2]]), padding_idx=0)
    out = layer(ferrule.tensor([1, 0], dtype=ferrule.int32))
    assert (out.tolist(), out.requires_grad) == ([[2], [1]], False)


def step_kernels(model, x):
    """Each kernel's name, arguments and outputs, forward and backward."""
    calls = []

    def note(kernel, args, run):
        calls.append((kernel, args, outputs := run()))
        return outputs

    with intercept(note):
        F.cross_entropy(model(x), ferrule.zeros(len(x)).long()).backward()
    return calls


def test_images_stay_channels_last_from_a_convolution_to_the_last_pooling_and_back():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(nn.Dropout(), nn.Dropout2d(), nn.AvgPool2d(3, 1, 1, count_include_pad=False)),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.ReflectionPad2d(1), nn.LeakyReLU()),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)),
    )
    strays = [
        (kernel, out.shape, out.stride())
        for kernel, _, outputs in step_kernels(model, ferrule.randn(2, 3, 12, 12))
        for out in outputs
        if out.shape[:2] == (2, 8) and out.ndim == 4 and kernel not in ("expand", "permute", "view")
        if not is_dense(out.shape, out.stride(), (0, 2, 3, 1), 1)
    ]
    assert not strays


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_transformer_layer_copies_only_to_join_its_heads_and_their_gradients(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    model = nn.Sequential(layer, nn.Flatten())
    copies = [
        kernel
        for kernel, args, outputs in step_kernels(model, ferrule.randn(3, 5, 8))
        if kernel in ("copy", "copy_") and args[0].numel() >= 3 * 5 * 8
    ]
    assert copies == ["copy", "copy_", "copy_", "copy_"]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(5, 4, padding_idx=0), nn.LSTM(4, 2, bidirectional=True)
        self.attend = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.25)
        self.norm = nn.BatchNorm1d(4, momentum=None, axis=-1)

    def forward(self, tokens, lengths):
        x, _ = self.rnn(self.embed(tokens), lengths=lengths)
        x = self.norm(self.attend(x, src_key_padding_mask=(tokens == 0).T))
        return F.ctc_loss(F.log_softmax(x, 2), tokens[:1].T % 3 + 1, lengths, [1, 1])


def train_tagger(wrap):
    ferrule.manual_seed(0)
    model, rng = Tagger(), np.random.default_rng(0)
    optimizer = ferrule.optim.SGD(model.parameters(), 0.1)

    @wrap
    def step(tokens, lengths):
        optimizer.zero_grad()
        (loss := model(tokens, lengths)).backward()
        optimizer.step()
        return loss

    for _ in range(5):
        step(ferrule.tensor(rng.integers(5, size=(4, 2))), ferrule.tensor(rng.integers(1, 5, 2)))
    return step, {name: x.numpy() for name, x in model.state_dict().items()}


def test_a_replay_follows_new_lengths_masks_and_counts_and_checks_them():
    step, replayed = train_tagger(ferrule.compile)
    assert step.cache_info().replays == 4
    assert_same(replayed, train_tagger(lambda step: step)[1], FLOAT32)
    with pytest.raises(ValueError, match="lengths must be from 0 to 4, got 5"):
        step(ferrule.ones(4, 2).long(), ferrule.tensor([5, 1]))


@pytest.mark.parametrize(
    ("make", "shape", "dtype"),
    [
        (
            lambda: nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.PReLU()),
            (3, 4, 5),
            "float16",
        ),
        (
            lambda: nn.Sequential(nn.ConvTranspose1d(4, 4, 2), nn.GroupNorm(2, 4)),
            (3, 4, 5),
            "float16",
        ),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Softmax(1)), (3, 4), "float16"),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0), (3, 2, 4), "float32"),
        (lambda: nn.LSTM(4, 3, 2), (3, 2, 4), "float16"),
        (lambda: nn.GRU(4, 3), (3, 2, 4), "float32"),
    ],
)
def test_under_autocast_parameters_stay_float32_and_results_stay_near(make, shape, dtype):
    def results(model, enabled):
        with ferrule.autocast("cpu", ferrule.float16, enabled=enabled):
            out = model(x)
        out = out[0] if isinstance(out, tuple) else out
        assert out.dtype == (dtype if enabled else "float32")
        (out * ferrule.arange(out.shape[-1]) / 8).sum().backward()
        grads = {name: x.grad.numpy() for name, x in model.named_parameters()}
        assert {grad.dtype.name for grad in grads.values()} == {"float32"}
        return grads | {"out": out.detach().numpy()}

    model, x = make(), ferrule.randn(shape)
    twin = copy.deepcopy(model)
    assert_same(results(model, True), results(twin, False), 8 * np.finfo(np.float16).eps)
