"""Markdown: a file is one document, without its inline pictures. Its front matter is the metadata."""

import functools
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.dates import iso
from ..core.documents import Metadata
from ..core.metadata import plain
from .decoding import read_text
from .plain import without_base64
from .record import Record

_FRONT_MATTER = re.compile(
    r"\s*+(---|\+\+\+)[ \t]*\n(?!\n)(.{0,65536}?)\n(?:\1|\.\.\.)[ \t]*(?:\n+|\Z)", re.DOTALL
)
_PICTURE = re.compile(r"!\[([^\[\]]*+)\]\(\s*+<?data:[^()]*+\)")
# YAML 1.1 would change the meaning of `no`, `1.10`, `010` and `12:30`. Only these are not text.
_SCALARS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "null": "~|null|Null|NULL|",
    "int": "0|-?[1-9][0-9]{0,14}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.(0|[0-9]{0,5}[1-9])",
}


def read(path: Path) -> Iterator[Record]:
    text, fields = without_pictures(read_text(path)), {}
    if (match := _FRONT_MATTER.match(text)) and (fields := _fields(match[1], match[2])):
        text = text[match.end() :]
    title = fields.get("title")
    yield Record(str(path), titled(title, text) if isinstance(title, str) else text, fields)


def without_pictures(text: str) -> str:
    """A picture that is written into the text gives way to its description."""
    return without_base64(_PICTURE.sub(r"\1", text))


def titled(title: str, text: str) -> str:
    """The text under a heading, unless it begins with that already."""
    title, first_line = " ".join(title.split()), text.partition("\n")[0]
    if not title or (first_line.startswith("#") and first_line.partition(" ")[2] == title):
        return text
    return f"# {text}" if first_line == title else f"# {title}\n\n{text}".strip()


def _fields(fence: str, source: str) -> Metadata:
    """Empty if it does not parse as fields, so that it stays in the text."""
    import yaml  # imported late, since a search has no use for it

    try:
        if fence == "+++":
            fields = tomllib.loads(source)
        elif any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
            return {}  # a few aliases can stand for gigabytes
        else:
            fields = yaml.load(source, _loader())
        # By way of JSON, keys that are numbers become strings.
        return plain(json.loads(json.dumps(fields, default=iso, ensure_ascii=False).encode()))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        return {}


@functools.cache
def _loader() -> Any:
    import yaml

    loader: Any = type("Loader", (yaml.SafeLoader,), {"yaml_implicit_resolvers": {}})
    for kind, pattern in _SCALARS.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{kind}", re.compile(rf"(?:{pattern})\Z"), None)
    return loader
