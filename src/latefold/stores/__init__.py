"""Where an index is kept: `local` for a folder or memory, and `remote` for a database."""

import os
import re
from importlib import import_module
from types import ModuleType

from .local import LocalStore
from .protocol import Capabilities, Options, Store
from .remote.urls import Url

# Each scheme's module in `remote`, imported on use.
DRIVERS = {
    "postgresql": "pgvector",
    "postgres": "pgvector",
    "qdrant": "qdrant",
    "milvus": "milvus",
    "lancedb": "lancedb",
}


_LOCAL = Capabilities(backup=True, device=True, tuning=True)


def _url(location: object) -> Url | None:
    """The parsed URL, or None for a folder or memory."""
    found = (
        re.match(r"\s*([A-Za-z][\w+.-]+)://(.*)", location, re.DOTALL) if isinstance(location, str) else None
    )
    return Url.parse(f"{found[1].lower()}://{found[2].rstrip()}") if found else None


def _driver(url: Url) -> ModuleType:
    if url.scheme not in DRIVERS:
        known = ", ".join(f"{each}://" for each in DRIVERS)
        raise ValueError(f"there is no store for {url.scheme}:// URLs: give a folder, or one of {known}")
    return import_module(f".remote.{DRIVERS[url.scheme]}", __name__)


def capabilities(location: object) -> Capabilities:
    """What the store at this location can do. It is not opened."""
    return _LOCAL if (url := _url(location)) is None else _driver(url).capabilities(url)


def shown(location: str) -> str:
    """The location in a form that is safe to print: a URL loses its credentials."""
    return url.shown if (url := _url(location)) else location


def place(location: str) -> str:
    """The path, or the host and path, that a store's errors may mention."""
    return url.place if (url := _url(location)) else location


def open_store(location: str | os.PathLike[str] | None, options: Options) -> Store:
    if (url := _url(location)) is None:
        if ":/" in str(location) and (name := str(location).partition(":/")[0]) in DRIVERS:
            raise ValueError(f"a database's URL is a string, not a Path, and begins with {name}://")
        return LocalStore(location, options)
    from .remote.store import RemoteStore

    return RemoteStore(_driver(url).connect(url), options)
