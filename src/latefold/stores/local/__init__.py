"""The local store: immutable segment files, and a SQLite catalog that lists the current ones."""

from .store import LocalStore

__all__ = ["LocalStore"]
