"""reStructuredText, by Docutils: a file is one document, and its path is the id."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.extras import require
from . import html
from .decoding import read_text
from .record import Record

_SETTINGS = {
    # Nothing but this file is read.
    "_disable_config": True,
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "embed_stylesheet": False,
    # Faults stay in the tree, with the text that they are about.
    "report_level": 1,
    "halt_level": 5,
    "warning_stream": False,
    "line_length_limit": sys.maxsize,
    "traceback": True,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "initial_header_level": 1,
    "syntax_highlight": "none",
    "math_output": "latex",
}
_ERROR = 3  # below this level, a message only repeats text that was kept
_NO_WORDS = re.compile(r"\.\. +(?:toctree|index|include|literalinclude|highlight|currentmodule) ?::")
_ROLE = re.compile(r":[\w:-]+:`[~!]?(.*?)(?: <[^<>]*>)?`", re.DOTALL)


def read(path: Path) -> Iterator[Record]:
    core, source = require("docutils.core", extra="files"), read_text(path)
    try:
        tree = core.publish_doctree(source, settings_overrides=_SETTINGS)
        _keep_words(tree)
        page = core.publish_from_doctree(
            tree, writer="html5", settings_overrides=_SETTINGS | {"report_level": 5}
        )
    except (AssertionError, AttributeError, LookupError, TypeError) as error:
        raise ValueError("Docutils cannot parse it; to index it as it is, name it .txt") from error
    yield Record(str(path), html.convert(page.decode())[1], {})


def _keep_words(tree: Any) -> None:
    """Docutils would drop Sphinx's directives, which it does not know, and may open a picture's file."""
    nodes = require("docutils.nodes", extra="files")
    for node in list(tree.findall(nodes.system_message)):
        dropped = node.findall(nodes.literal_block) if node["level"] >= _ERROR else []
        node.parent.replace(node, [each for each in dropped if not _NO_WORDS.match(each.astext())])
    for node in list(tree.findall(nodes.problematic)):
        role = _ROLE.fullmatch(node.astext())
        node.parent.replace(node, nodes.Text(role[1] if role else node.astext()))
    for node in list(tree.findall(nodes.image)):
        node.parent.replace(node, nodes.inline(text=node.get("alt", "")))
