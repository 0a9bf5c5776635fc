"""The manual's pages on tensors, autograd and data say what is so."""

import re
from pathlib import Path

import pytest

import ferrule

DOCS = Path(__file__).parents[2] / "docs"


def page(topic):
    if not DOCS.is_dir():
        pytest.skip("the manual is not beside these tests")
    return (DOCS / f"ferrule-{topic}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("topic", "extras"),
    [("tensors", ()), ("autograd", ()), ("sparse", ()), ("data", ("PIL", "tensorboard", "tqdm"))],
)
def test_the_example_runs(topic, extras, monkeypatch, tmp_path):
    for module in extras:
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", page(topic), re.DOTALL)
    exec(example, {})


def test_the_tables_name_every_method_and_nothing_that_is_missing():
    sections = re.split("These are only|## Indexing", page("tensors").split("## Ops")[1])
    both, functions, methods = (set(re.findall(r"`(\w+)`", text)) for text in sections[:3])
    both.remove("ferrule")
    methods |= set(re.findall(r"`(\w+)`", re.search(r"\| `Tensor` (.*)", page("autograd"))[1]))
    assert both | functions <= set(ferrule.__all__)
    assert both | methods == {name for name in dir(ferrule.Tensor) if name[0] != "_"}
