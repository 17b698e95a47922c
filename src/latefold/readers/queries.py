"""Read queries by id: from BEIR's JSON Lines, from text with one on each line, or as vectors from .npz."""

from pathlib import Path
from typing import Any

from . import errors_naming, jsonl, vectors
from .decoding import open_text


def read_queries(path: Path) -> dict[str, Any]:
    name = path.name.lower()
    if name.endswith(".npz"):
        with vectors.read_vectors(path) as arrays:
            return dict(arrays)
    if name.endswith(".txt"):
        with errors_naming(path), open_text(path) as lines:
            return {str(number): line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not name.endswith(jsonl.ENDINGS):
        raise ValueError(f"{path}: queries must be in a .jsonl, .jsonl.gz, .txt or .npz file")
    queries: dict[str, Any] = {}
    with errors_naming(path):
        for id, text, _ in jsonl.read_corpus(path):
            if queries.setdefault(id, text) != text:
                raise ValueError(f"two queries have the id {id!r}; give each its own")
    return queries
