"""Turns a project's jobs into the text of its workflows."""

import json
import os
import re
import shlex
from pathlib import Path

import jinja2

from wainwright.config import recipes
from wainwright.config.project import Project
from wainwright.formats.attempt import CIBUILDWHEEL_LOG
from wainwright.jobs.graph import Jobs
from wainwright.jobs.listing import list_jobs, publish_job
from wainwright.jobs.matrices import SUMMARY, hosted
from wainwright.util.errors import UsageError
from wainwright.util.text import without_credentials
from wainwright.workflow.hosted import hosted_jobs, usual_runner
from wainwright.workflow.site_access import site_access

HEADER = "# Written by `wainwright workflow`."
_ACTIONS = {
    "cache": ("55cc8345863c7cc4c66a329aec7e433d2d1c52a9", "v6.1.0"),
    "checkout": ("3d3c42e5aac5ba805825da76410c181273ba90b1", "v7.0.1"),
    "configure-pages": ("45bfe0192ca1faeb007ade9deae92b16b8254a0d", "v6.0.0"),
    "download-artifact": ("3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c", "v8.0.1"),
    "setup-python": ("ece7cb06caefa5fff74198d8649806c4678c61a1", "v6.3.0"),
    "upload-artifact": ("043fb46d1a93c77aae656e7c1c64a875d1fc6a0a", "v7.0.1"),
    "upload-pages-artifact": ("fc324d3547104276b827a68afc52ff2a11cc49c9", "v5.0.0"),
}
_PLAIN = re.compile(r"[A-Za-z_][\w./=-]*( [\w./=-]+)*", re.ASCII)
_NOT_STRINGS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def render_workflows(project: Project) -> dict[str, str]:
    """By path from the top of the repository."""
    config, every = project.config, list_jobs(project)
    for job in every:
        if job.kind == "gpu" and job.required and not (job.runner or job.may_skip):
            raise UsageError(
                f"{job.name} is required, and has no runner",
                tip='Give its labels under [jobs.gpu], as in runner = ["self-hosted", "gpu"].',
            )
    for text in (*config.ci.install, config.publish.url or ""):
        if re.search(r"://[^/@\s]*:[^/@$]+@", text):
            raise UsageError(
                f"{without_credentials(text)} has a password, which the workflows would repeat",
                tip="Give an address that needs none, or a runner that has the credentials.",
            )
    jobs = hosted_jobs(hosted(every), every)
    (publish,) = hosted_jobs(Jobs([publish_job(config)]), every)
    values = {
        "ci": config.ci,
        "config_file": os.environ.get("WAINWRIGHT_CONFIG"),
        "home_runner": usual_runner("linux", every),
        "history": project.needs_git,
        "submodules": (project.root / ".gitmodules").is_file(),
        "package": config.package,
        "cibuildwheel": recipes.REQUIREMENT,
        "cibuildwheel_log": CIBUILDWHEEL_LOG,
        "site": site_access(config),
        "hosted": jobs,
        "required": [each for each in jobs if each.matrix.required],
        "publish": publish,
        "summary": SUMMARY,
        "labels": sorted(
            {name for each in (*jobs, publish) if each.is_own for name in each.labels}
        ),
    }
    templates = {
        "actions/wainwright/action.yml": "action",
        f"workflows/{config.bot.workflow}": "ci",
        "workflows/release.yml": "release",
    }
    if config.ci.bot:
        templates["workflows/bot.yml"] = "bot"
    if len(templates) < 3 + config.ci.bot:
        raise UsageError(f"bot.workflow: {config.bot.workflow} is the name of another workflow")
    if any(job.platform for job in every):
        templates["actions/wainwright/cibuildwheel/action.yml"] = "cibuildwheel"
    if values["labels"]:
        templates["actionlint.yaml"] = "actionlint"
    environment = _environment()
    return {
        f".github/{path}": f"{HEADER} Edit its configuration, and run it again.\n"
        + environment.get_template(f"{name}.yml.j2").render(values)
        for path, name in templates.items()
    }


def scalar(value: object) -> str:
    """YAML for a user's text, which stays text."""
    text = str(value)
    if "${{" in text:
        raise UsageError(
            f"GitHub would evaluate the ${{{{ in {text!r}", tip="Move that command into a script."
        )
    if _PLAIN.fullmatch(text) and text.lower() not in _NOT_STRINGS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        # The usual braces are GitHub's.
        variable_start_string="<<",
        variable_end_string=">>",
        finalize=lambda value: str(value).removesuffix("\n"),  # as a macro's text ends
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "yaml": scalar,
        "yaml_list": lambda values: f"[{', '.join(map(scalar, values))}]",
        "shell": shlex.join,
        "action": lambda name: "actions/{}@{} # {}".format(name, *_ACTIONS[name]),
    }
    return environment
