"""Full-size models from elsewhere, against ONNX Runtime."""

import math
from pathlib import Path

import numpy as np
import pytest
from onnx_support import assert_same, in_ferrule, in_runtime, normal, onnx

import ferrule
from ferrule.nn import functional as F
from ferrule.onnx import export, load

pytestmark = pytest.mark.slow

LIGHT = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))


def check(model, *feeds):
    """Eager, and recorded, optimised and replayed."""
    module = load(model)
    compiled = ferrule.compile(module)
    for arrays in feeds:
        expected = in_runtime(model, arrays)
        for run in (module, compiled, compiled, compiled):
            assert_same(in_ferrule(run, arrays), expected, 1e-4)
    assert compiled.cache_info().recordings == len(feeds)


def with_varied_weights(model):
    """These graphs make their weights with ConstantOfShape, which hides a mix-up of channels."""
    graph, draw = model.graph, np.random.default_rng(0)
    shapes = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]].tolist()
        values, fan_in = draw.random(shape, np.float32), math.prod(shape[1:])
        values = (values - 0.5) * math.sqrt(12 / fan_in) if fan_in > 1 else values / 2 + 0.5
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    # A softmax of large logits would hide all but the largest.
    last = graph.node[-1]
    if last.op_type == "Softmax":
        graph.output.append(onnx.helper.make_empty_tensor_value_info(last.input[0]))
    model.ir_version = 4  # From here on, an initialiser need not be listed as an input.
    return model


@pytest.mark.parametrize("vary", [False, True], ids=["as_shipped", "varied"])
@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_onnx_packages_models(path, vary):
    model = onnx.load(path)
    check(with_varied_weights(model) if vary else model, [normal(1, 3, 224, 224)])


@pytest.fixture(scope="module")
def minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return onnx.load(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")


def sentences(batch, length):
    tokens = np.random.default_rng(0).integers(1000, 20_000, (batch, length))
    mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
    return [tokens * mask, mask.astype(np.int64), np.zeros_like(tokens)]


def test_minilm(minilm):
    check(minilm, sentences(1, 7), sentences(3, 24))


def test_minilm_can_be_fine_tuned_and_exported_again(minilm):
    ferrule.manual_seed(0)
    model, batch = load(minilm).train(), tuple(map(ferrule.tensor, sentences(4, 12)))
    optimizer, labels = ferrule.optim.Adam(model.parameters(), lr=1e-4), ferrule.arange(4)

    @ferrule.compile
    def step(*batch):
        loss = F.cross_entropy(model(*batch)[:, 0, :4], labels)
        optimizer.backward_and_update(loss)
        return loss

    losses = [step(*batch).item() for _ in range(8)]
    assert losses[-1] < losses[0] / 2
    arrays = sentences(5, 12)
    assert_same(in_runtime(export(model, batch), arrays), in_ferrule(model.eval(), arrays), 1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_model_from_pytorchs_exporter(torch, tmp_path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 8, 3, padding="same", padding_mode="reflect")
            self.norm = torch.nn.GroupNorm(2, 8)
            self.lstm = torch.nn.LSTM(8, 4, batch_first=True, bidirectional=True)
            self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x):
            x = torch.nn.functional.interpolate(self.norm(self.conv(x)), None, 1.5, "bilinear")
            x = self.layer(self.lstm(x.flatten(2).transpose(1, 2))[0])
            x[:, 0] = 0
            return x.log_softmax(-1)

    path, free = tmp_path / "net.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}}
    for opset in (14, 20):
        torch.onnx.export(
            Net(), (torch.ones(1, 3, 4, 4),), path, opset_version=opset, dynamo=False, **free
        )
        check(onnx.load(path), [normal(1, 3, 4, 4)], [normal(3, 3, 4, 4)])


@pytest.mark.filterwarnings("ignore")
def test_a_model_from_pytorchs_newer_exporter_trains_only_its_weights(torch, tmp_path):
    pytest.importorskip("onnxscript")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project = torch.nn.Linear(16, 48)
            self.register_buffer("positions", torch.randn(5, 16))

        def forward(self, x):
            parts = self.project(x + self.positions).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
            mask = (x[:, None, None, :, 0] > 0) | torch.eye(5, dtype=torch.bool)
            return torch.nn.functional.scaled_dot_product_attention(*parts.unbind(), mask)

    path, free = tmp_path / "net.onnx", ({0: torch.export.Dim.AUTO},)
    torch.onnx.export(Net().eval(), (torch.ones(2, 5, 16),), path, dynamic_shapes=free)
    arrays, model = [normal(3, 5, 16)], load(path)
    check(onnx.load(path), arrays)
    assert {x.shape for x in model.parameters() if x.requires_grad} == {(16, 48), (48,)}
    again = export(model, ferrule.ones(1, 5, 16))
    assert_same(in_runtime(again, arrays), in_runtime(onnx.load(path), arrays))
