"""Relevance judgments: BEIR's table of query-id, corpus-id and score, or TREC's four columns."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from . import errors_naming
from .decoding import open_text

_COLUMNS = ("queryid", "corpusid", "score")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")
_HEADER_WITHIN = 20  # lines


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    """{query id: {document id: grade}}. A bad file raises ValueError."""
    qrels: dict[str, dict[str, int]] = {}
    with errors_naming(path), open_text(path) as file:
        for number, row in _rows([line.rstrip("\r\n") for line in file]):
            if len(row) != 3 or not all(row):
                raise ValueError(
                    f"line {number} is not a query id, a document id and a grade; "
                    "separate them by tabs, under the header query-id, corpus-id, score"
                )
            query, id, written = row
            if not (_NUMBER.fullmatch(written) and (grade := float(written)).is_integer()):
                raise ValueError(f"line {number} has the grade {written!r}, which is not a whole number")
            if qrels.setdefault(query, {}).setdefault(id, int(grade)) != grade:
                raise ValueError(f"line {number} gives {id!r} a second grade for query {query!r}; keep one")
        if not qrels:
            raise ValueError("it holds no judgments")
    return qrels


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Line numbers, each with its query, document and grade. A header sets the separator and the order."""
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in "\t,;| ":
            header = _cells(line, separator)
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
            if set(_COLUMNS) <= set(names):
                columns = [names.index(name) for name in _COLUMNS]
                for at, text in enumerate(lines):
                    cells = _cells(text, separator)
                    is_title = at < start and sum(map(bool, cells)) < 3
                    if any(cells) and cells != header and not is_title:
                        is_complete = len(cells) > max(columns) and not any(cells[len(header) :])
                        yield at + 1, [cells[column] for column in columns] if is_complete else []
                return
    for number, line in enumerate(lines, 1):
        cells = _cells(line.strip(), "\t") if line.strip().count("\t") > 1 else line.split()
        if cells:
            yield number, [cells[0], *cells[2:]] if len(cells) == 4 and cells[1] in ("0", "Q0") else cells


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return [line]
