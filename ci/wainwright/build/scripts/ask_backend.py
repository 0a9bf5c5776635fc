"""Asks the build backend what else it needs, and fails if any of that is not installed.

Runs inside the sandbox, on any supported Python, with only `build` to import.
"""

import email.parser
import json
import sys
import tempfile
from pathlib import Path

import build


def main(work: Path) -> None:
    settings = json.loads((work / "settings.json").read_text(encoding="utf-8"))
    builder = build.ProjectBuilder(settings["package"])
    options = settings["config_settings"]
    asked = builder.get_requires_for_build(settings["distribution"], options)
    missing = sorted(text for text in asked if any(build.check_dependency(text)))
    answer = {"missing": missing}
    if settings["read_dependencies"] and not missing:
        with tempfile.TemporaryDirectory() as folder:
            metadata = Path(builder.metadata_path(folder), "METADATA").read_text(encoding="utf-8")
        headers = email.parser.HeaderParser().parsestr(metadata)
        answer["dependencies"] = headers.get_all("Requires-Dist", [])
    (work / "answer.json").write_text(json.dumps(answer), encoding="utf-8")
    if missing:
        sys.exit(f"The build backend also needs: {', '.join(missing)}")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except (build.BuildException, build.BuildBackendException) as error:
        sys.exit(f"error: {error}")
