"""Jupyter notebooks: a file is one document, of its Markdown, its code and the start of each output."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .decoding import read_text, without_colours
from .markdown import without_pictures
from .record import Record

MAX_OUTPUT = 1000  # characters kept of a cell's output


def read(path: Path) -> Iterator[Record]:
    source = read_text(path)
    try:
        notebook = json.loads(source)
        language = notebook.get("metadata", {}).get("language_info", {}).get("name", "")
        blocks = [block for cell in notebook["cells"] for block in _blocks(cell, language)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a notebook of format 4, or a damaged one; save it again in Jupyter") from error
    content = "\n\n".join(filter(None, blocks)).encode(errors="replace")  # JSON can hold half a character
    yield Record(str(path), without_pictures(without_colours(content).decode()), {})


def _blocks(cell: dict[str, Any], language: str) -> list[str]:
    source = "".join(cell["source"])  # a string, or a list of lines
    if cell["cell_type"] == "markdown":
        return [source.strip()]
    outputs = (
        each.get("text") or each.get("data", {}).get("text/plain", "") for each in cell.get("outputs", [])
    )
    printed = "\n".join("".join(output).rstrip() for output in outputs)
    return [
        _fenced(source, language if cell["cell_type"] == "code" else ""),
        _fenced(printed[:MAX_OUTPUT], ""),
    ]


def _fenced(code: str, language: str) -> str:
    code = code.strip("\n").rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return code and f"{fence}{language}\n{code}\n{fence}"
