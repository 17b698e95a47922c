"""A program that writes a workbook's rows to standard output, for `spreadsheet` to read.

calamine holds a sheet as one dense block, and aborts its process if it cannot. A file of a few kilobytes can
ask for gigabytes, by a far-off cell or a repeated one. So it runs apart, in bounded memory. This file imports
nothing of latefold's, so that it starts at once.
"""

import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

MEMORY = 2**30  # bytes
TOO_LARGE = (
    f"a sheet needs over {MEMORY >> 30} GiB of memory to read; "
    "delete any stray cells far from its table, or save it as CSV"
)
DAMAGED = "not a spreadsheet, or a damaged one"


def _rows(path: str) -> Iterator[tuple[str, int, list[Any]]]:
    """The sheet, number and cells of each row that is not empty, on the sheets that are not hidden."""
    import python_calamine as calamine

    with open(path, "rb") as file:  # by its content, since exports often have the wrong ending
        book = calamine.CalamineWorkbook.from_filelike(file)
    for about in book.sheets_metadata:
        if (
            about.visible != calamine.SheetVisibleEnum.Visible
            or about.typ != calamine.SheetTypeEnum.WorkSheet
        ):
            continue
        try:
            sheet: Any = book.get_sheet_by_name(about.name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except calamine.MergedCellsNotSupported:
            sheet, merged = book.get_sheet_by_name(about.name, load_merged_cells=False), []
        if sheet.start is None:
            continue
        starts = defaultdict(list)
        for (top, left), (bottom, _) in merged:
            if 0 <= left - sheet.start[1] < sheet.width:
                starts[top].append((left - sheet.start[1], bottom))
        spans: dict[int, tuple[int, Any]] = {}  # a cell that is merged downwards belongs to each of its rows
        for at, row in enumerate(sheet.iter_rows(preserve_errors=True)):
            if row.count("") < len(row):
                cells = [cell.value if isinstance(cell, calamine.CellError) else cell for cell in row]
                spans = {column: span for column, span in spans.items() if span[0] >= at}
                for column, (_, value) in spans.items():
                    cells[column] = value
                spans |= {column: (bottom, cells[column]) for column, bottom in starts.get(at, ())}
                while cells and cells[-1] == "":
                    cells.pop()
                yield about.name, at + 1, cells


def main(path: str) -> None:
    """Write a pickle for each row, and then None, or what is wrong with the file."""
    from python_calamine import CalamineError, PasswordError

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    fault = None
    try:
        for row in _rows(path):
            pickle.dump(row, sys.stdout.buffer)
    except PasswordError:
        fault = "it needs a password to open; save a copy without one"
    except MemoryError:
        fault = TOO_LARGE
    except CalamineError as error:
        fault = TOO_LARGE if "limit exceeded" in str(error) else f"{DAMAGED} ({error})"
    pickle.dump(fault, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1])
