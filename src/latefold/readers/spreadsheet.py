"""Excel and OpenDocument spreadsheets: a row is one document, which names its sheet."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from ..core.extras import require
from . import workbook
from .archives import check_size
from .cells import labelled, plain
from .columns import Columns, MissingColumn, TableLayout
from .grid import HEADER_WITHIN, Row, find_header
from .record import Record

ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read(path: Path, columns: Columns) -> Iterator[Record]:
    """The rows of every sheet that has the chosen columns."""
    require("python_calamine", extra="files")
    path.open("rb").close()  # so that a file that is missing or forbidden is not called damaged
    check_size(path)
    columns = replace(columns, id=columns.id or "")  # each sheet's `id` may well count from 1
    missing, found = None, False
    for name, rows in groupby(_rows(path), key=lambda pair: pair[0]):
        try:
            yield from _sheet(path, name, (row for _, row in rows), columns)
            found = True
        except MissingColumn as error:
            missing = missing or error
        except ValueError as error:
            raise ValueError(f"sheet {name!r}: {error}") from error
    if missing and not found:
        raise missing


def _sheet(path: Path, name: str, rows: Iterator[Row], columns: Columns) -> Iterator[Record]:
    top = list(islice(rows, HEADER_WITHIN))
    header = find_header(top, columns)
    place = f"{path}#sheet={name}&"
    layout = TableLayout(place, header.names, columns)
    if not layout.text and (above := [row for row in top if row.number < header.start]):
        text = "\n".join(labelled(row.cells) for row in above)  # a title, or notes
        yield Record(f"{place}row={above[0].number}", text, {"sheet": name, "row": above[0].number})
    for row in chain(top, rows):
        if row.number < header.start or header.is_repeated_by(row):
            continue
        try:
            record = layout.record(row.number, header.by_name(row), header.by_label(row))
        except ValueError as error:
            raise ValueError(f"row {row.number} {error}") from error
        for key, value in ("sheet", name), ("row", row.number):
            if key in record.metadata:
                record.metadata[f"original_{key}"] = record.metadata[key]
            record.metadata[key] = value
        yield record


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row with its sheet's name, as the program in `workbook` writes them."""
    command = [sys.executable, "-P", workbook.__file__, str(path)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdout
        try:
            while isinstance(item := pickle.load(child.stdout), tuple):
                name, number, cells = item
                if (row := Row(number, list(map(_value, cells)))).filled:
                    yield name, row
        except (EOFError, pickle.UnpicklingError):
            item = workbook.TOO_LARGE if child.wait() == -signal.SIGABRT else workbook.DAMAGED
        finally:
            child.kill()
    if item:
        raise ValueError(item)


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip().replace("\r\n", "\n")
    if isinstance(cell, float):  # as every number is
        if cell.is_integer() and abs(cell) < 2**53:
            return int(cell)
        cell = float(f"{cell:.15g}")  # the digits that a spreadsheet shows: 0.1 + 0.2 is 0.3
    return "" if (value := plain(cell)) is None else value
