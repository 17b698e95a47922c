"""Write TREC's run and qrels files. White space separates their fields, so it is escaped within ids."""

import logging
import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from urllib.parse import quote

from .judgments import Qrels
from .workload import Ranking

_SEPARATORS = r"\s\x00-\x1f"


def write_run(path: str | os.PathLike[str], run: dict[str, Ranking], qrels: Qrels) -> None:
    queries, documents = _escaped(run), _escaped(chain(*run.values(), *qrels.values()))
    lines = (
        f"{queries[query]} Q0 {documents[id]} {rank} {score!r} latefold\n"
        for query, hits in run.items()
        for rank, (id, score) in enumerate(hits.items(), 1)
    )
    Path(path).write_bytes("".join(lines).encode())
    if changed := [(id, word) for id, word in chain(queries.items(), documents.items()) if id != word]:
        logging.getLogger("latefold").warning(
            "latefold: a TREC file cannot hold white space, so ids like %r are written like %r; "
            "score the run against judgments that are saved the same way",
            *changed[0],
        )


def write_qrels(path: str | os.PathLike[str], run: dict[str, Ranking], qrels: Qrels) -> None:
    queries, documents = _escaped(run), _escaped(chain(*run.values(), *qrels.values()))
    lines = (
        f"{queries[query]} 0 {documents[id]} {grade}\n"
        for query, grades in qrels.items()
        for id, grade in grades.items()
    )
    Path(path).write_bytes("".join(lines).encode())


def _escaped(ids: Iterable[str]) -> dict[str, str]:
    """Each id with its white space percent-encoded. Other ids stay as they are, to match published qrels."""
    owners: dict[str, str] = {}
    for id in ids:
        word = id
        if re.search(f"[{_SEPARATORS}]", id):
            word = re.sub(f"[{_SEPARATORS}%]", lambda match: quote(match[0]), id)
        if not word:
            raise ValueError("a TREC file cannot hold an empty id: give every query and document one")
        if owners.setdefault(word, id) != id:
            raise ValueError(f"the ids {owners[word]!r} and {id!r} would be one in a TREC file: rename one")
    return {id: word for word, id in owners.items()}
