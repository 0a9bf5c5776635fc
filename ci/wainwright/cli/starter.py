"""Writes the commented configuration that `wainwright init` starts a project with."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

from wainwright.build.source import read_source
from wainwright.cli.starter_platforms import proposed_platforms
from wainwright.config import torch
from wainwright.config.matrix import select_cells
from wainwright.config.project import Project, load_project
from wainwright.config.reader import parse_config
from wainwright.config.recipes import Recipes
from wainwright.config.settings import FILE_NAME
from wainwright.util import files
from wainwright.util.errors import WainwrightError

_TEMPLATE = Path(__file__).with_name("starter.toml.in")
_TEST = ('command = "pytest tests"', 'sources = ["tests"]', 'requires = ["pytest"]')


def torch_matrix(project: Project, *, has_cuda: bool) -> tuple[str, str]:
    """The two lines that a PyTorch extension needs."""
    series, cuda = torch.proposal(project.own_requirements)
    has_cpu = not has_cuda or "CppExtension" in project.build_text
    variants = ["cpu"] * has_cpu + [f"cuda{cuda}"] * has_cuda
    return f"variants = {json.dumps(variants)}", f"torch = {json.dumps(list(map(str, series)))}"


def _platforms(project: Project, *, has_cuda: bool) -> str:
    found = [each.name for each in proposed_platforms(project)]
    if has_cuda or project.config.torch:
        today = f"\n# cibuildwheel now builds {', '.join(found)}." if found else ""
        return f'# That takes "cpu" among the variants, and no `torch`.{today}'
    examples = ["manylinux_aarch64", "macosx_arm64", "win_amd64"]
    return f"{'' if found else '# '}platforms = {json.dumps(found or examples)}"


def write_starter(folder: Path) -> Path:
    path, project = folder / FILE_NAME, load_project(folder)
    if path.exists() or "wainwright" in project.pyproject.get("tool", {}):
        raise WainwrightError("this project is configured already, so nothing was written")
    has_cuda = any(name.endswith(".cu") for name in read_source(project).entries)
    variants = (
        '# Add "cpu" if it also builds without CUDA.\nvariants = ["cuda12.9", "cuda13.0"]'
        if has_cuda
        else '# variants = ["cpu", "cuda12.9", "cuda13.0"]'
    )
    if torch.is_extension(project.build_text):
        lines = torch_matrix(project, has_cuda=has_cuda)
        variants = '# Add "cpu" if it also builds without CUDA.\n' * ("cpu" not in lines[0])
        variants += "\n# A wheel for each series of torch. Later ones work too.\n".join(lines)
        project = replace(project, config=parse_config(tomllib.loads(variants), FILE_NAME))
    cells = select_cells(project)
    untested = Recipes(project).test(cells[0]).command is None and (folder / "tests").is_dir()
    text = _TEMPLATE.read_text(encoding="utf-8").format(
        pythons=json.dumps(list(dict.fromkeys(str(cell.python) for cell in cells))),
        variants=variants,
        platforms=_platforms(project, has_cuda=has_cuda),
        first=cells[0].python.tag,
        test="\n".join(line if untested else f"# {line}" for line in _TEST),
    )
    files.write_text(path, text)
    return path
