"""Sphinx's settings. The source folder is the repository's root, so links work there and here."""

import inspect
import re
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

import ndtable

SIDEBAR = {
    "Tutorials": ["tutorial-arrays", "tutorial-clicks"],
    "Tables": ["tables", "keys", "files", "functions", "recipes"],
    "Embeddings": ["embeddings", "collections", "pytorch", "ranks", "serving", "sharding"],
    "Coming from": ["from-numpy", "from-torch", "tensorflow"],
    "Examples": ["examples", "movielens"],
    "Reference": [
        "reference/conventions",
        "reference/arrays",
        "reference/tables",
        "reference/keys",
        "inputs",
        "reference/files",
        "reference/functions",
        "reference/embeddings",
        "reference/collections",
        "reference/serving",
        "reference/torch",
        "reference/ranks",
        "reference/distributed",
        "reference/lookup",
        "file-format",
    ],
    "Project": ["performance", "design", "../CHANGELOG", "../CONTRIBUTING"],
}

project, release = "ndtable", ndtable.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/**/*.md"]
exclude_patterns = [".*", "target", "fuzz", "site"]  # so that they are not even searched

html_theme = "furo"
html_title = f"ndtable {release}"
html_show_copyright = html_copy_source = False
html_domain_indices = False
html_static_path, html_css_files = ["site.css"], ["site.css"]
smartquotes_action = "D"  # dashes only, since curly quotes would change a default value
myst_heading_anchors = 3
myst_disable_syntax = ["html_inline", "html_block"]

default_role = "py:obj"
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
autodoc_default_options = {
    "members": True,
    "inherited-members": "Module, Optimizer, BaseException",
    # These overrides of torch's are for torch to call.
    "exclude-members": "extra_repr, get_extra_state, register_parameter, set_extra_state",
}
napoleon_google_docstring = napoleon_use_param = napoleon_use_rtype = False
napoleon_use_ivar = True


def add_sidebar(app: Sphinx, name: str, source: list[str]) -> None:
    """It is added here, so that the README has no directive."""
    if name == root_doc:
        for caption, pages in SIDEBAR.items():
            entries = "".join(f"docs/{page}\n" for page in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}```\n"


def label_rules(app: Sphinx, tree: nodes.document) -> None:
    """Let a docstring link to a section of rules in the reference by its title."""
    page, domain = app.env.docname, app.env.domains.standard_domain
    if page.removeprefix("docs/") in SIDEBAR["Reference"] and page != "docs/file-format":
        for section in tree.findall(nodes.section):
            if section.next_node(addnodes.desc) is None:
                title = section[0].astext()
                if (label := title.lower()) in domain.labels:
                    logging.getLogger(__name__).warning("Two sections are called %s", title)
                domain.note_hyperlink_target(label, page, section["ids"][0], title)


def link_only_names(app: Sphinx, what: str, name: str, item: Any, _: Any, lines: list[str]) -> None:
    """Backticks hold any code. A parameter such as `keys` must not link to a method."""
    is_signed = what in ("class", "function", "method")
    parameters = inspect.signature(item).parameters if is_signed else {}

    def mark(code: re.Match[str]) -> str:
        is_name = all(map(str.isidentifier, code[1].split("."))) and code[1] not in parameters
        return code[0] if is_name or code.string[: code.start()].endswith(":") else f"`{code[0]}`"

    lines[:] = [re.sub(r"(?<!`)`([^`]+)`(?!`)", mark, line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
    app.connect("doctree-read", label_rules)
    app.connect("autodoc-process-docstring", link_only_names, priority=400)  # before napoleon
