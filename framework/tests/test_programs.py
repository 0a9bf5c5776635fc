"""Programs written for PyTorch, run with only their imports changed.

Each prints lines of numbers, and the first of a line is one that training should lower.
"""

import re
from pathlib import Path

import pytest

import ferrule
from pytest_leeway import assert_close

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


def for_ferrule(source):
    source = re.sub(r"^(import|from) torch\b", r"\1 ferrule", source, flags=re.MULTILINE)
    return source.replace("import ferrule\n", "import ferrule as torch\n")


def printed(source, path):
    lines = []

    def note(*values):
        lines.append([float(word) for word in " ".join(map(str, values)).split()])

    exec(compile(source, path, "exec"), {"__name__": "__main__", "print": note})
    return lines


@pytest.fixture
def torch_with_our_draws(torch, monkeypatch):
    """The generators differ, so PyTorch is given ferrule's random numbers, and nothing else."""

    def theirs(x):
        return torch.from_numpy(x.numpy())

    def ours(x):
        return ferrule.tensor(x.detach().numpy())

    def maker(name):
        def make(*args, dtype=None, device=None):
            return theirs(getattr(ferrule, name)(*args)).to(device, dtype)

        return make

    def filler(name):
        def fill(x, *args, generator=None):
            return x.copy_(theirs(getattr(ferrule.empty(x.shape), name)(*args)))

        return fill

    def dropout(name):
        def drop(x, p, training, inplace):
            return x * theirs(
                getattr(ferrule.nn.functional, name)(ferrule.ones(x.shape), p, training)
            )

        return drop

    class DataLoader(torch.utils.data.DataLoader):
        def __init__(self, dataset, batch_size=1, shuffle=False, **options):
            order = ferrule.data.DataLoader(range(len(dataset) if shuffle else 0), None, shuffle)
            if shuffle:
                options["sampler"] = order
            super().__init__(dataset, batch_size, **options)
            self.order = order

        def __iter__(self):
            if self.sampler is not self.order:
                iter(self.order)  # Draws the epoch's seed, as ferrule's loader does.
            return super().__iter__()

    def multinomial(weights, num_samples, replacement=False):
        return theirs(ours(weights).multinomial(num_samples, replacement))

    for name in ("rand", "randn", "randint"):
        monkeypatch.setattr(torch, name, maker(name))
    for name in ("uniform_", "normal_"):
        monkeypatch.setattr(torch.Tensor, name, filler(name))
    for name in ("dropout", "dropout2d"):
        monkeypatch.setattr(torch.nn.functional, name, dropout(name))
    monkeypatch.setattr(torch, "manual_seed", ferrule.manual_seed)
    monkeypatch.setattr(torch, "multinomial", multinomial)
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.randn(x.shape))
    monkeypatch.setattr(torch.utils.data, "DataLoader", DataLoader)
    monkeypatch.setattr(torch, "compile", lambda model, mode: model)  # It would take a minute.
    if torch.cuda.is_available():
        pytest.skip("the programs would choose PyTorch's GPU")


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_learns(path):
    lines = printed(for_ferrule(path.read_text()), path)
    losses = [line[0] for line in lines if len(line) == len(lines[0])]
    assert losses[-1] < losses[0]


@pytest.mark.usefixtures("torch_with_our_draws")
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_prints_what_it_does_under_pytorch(path):
    source = path.read_text()
    ours, theirs = printed(for_ferrule(source), path), printed(source, path)
    for line, expected in zip(ours, theirs, strict=True):
        assert_close(line, expected, rtol=1e-4, atol=1e-5)
