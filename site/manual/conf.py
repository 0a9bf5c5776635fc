"""The manual's configuration. Build it, with every warning an error, from the repository root:

sphinx-build -W -E -q -c site/manual docs build/docs
"""

import re

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

_CONFLICT_MARKER = re.compile(r"(<{7}|>{7}|\|{7})( |$)")
_log = logging.getLogger(__name__)

project = "wainwright"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

# The pages are plain Markdown that also reads well on a forge, with the same heading anchors.
myst_heading_anchors = 4
myst_enable_extensions = ["html_image"]
highlight_language = "none"
# `like this` in a docstring is code, as it is in Markdown.
default_role = "literal"

# The API reference is made from the installed ferrule and pytest-leeway.
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_preserve_defaults = True
autoclass_content = "both"
add_module_names = False
python_maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "Manual"
templates_path = ["templates"]
_SIDEBAR = ("brand", "search", "scroll-start", "navigation", "scroll-end")
html_sidebars = {"**": ["site.html", *(f"sidebar/{part}.html" for part in _SIDEBAR)]}
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False


def _refuse_conflict_markers(app: Sphinx, docname: str, source: list[str]) -> None:
    for number, line in enumerate(source[0].splitlines(), 1):
        if _CONFLICT_MARKER.match(line):
            _log.warning("merge-conflict marker", location=(docname, number))


def _refuse_remote_images(app: Sphinx, doctree: nodes.document) -> None:
    for image in doctree.findall(nodes.image):
        if "//" in image["uri"]:
            _log.warning("image from another site: %s", image["uri"], location=image)


def setup(app: Sphinx) -> None:
    app.connect("source-read", _refuse_conflict_markers)
    app.connect("doctree-read", _refuse_remote_images)
