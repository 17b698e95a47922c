"""The command line. Each command is a module with `run(args)`, and `configure(parser)` if it has options.

Commands import the engine inside `run`, so that `--help` waits for neither Numba nor torch.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import (
    backup,
    check,
    delete,
    eval,
    export,
    index,
    info,
    mcp,
    prepare,
    rerank,
    search,
    serve,
    tune,
    update,
)
from .terminal import fail

COMMANDS = {
    "index": index,
    "search": search,
    "rerank": rerank,
    "update": update,
    "delete": delete,
    "export": export,
    "info": info,
    "check": check,
    "backup": backup,
    "eval": eval,
    "tune": tune,
    "serve": serve,
    "mcp": mcp,
    "prepare": prepare,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"://\S+", "://...", message)  # a misplaced URL may hold a password
        fail(f"{message} (see {self.prog} --help)")
        raise SystemExit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="latefold", description="Multi-vector search over your own text.")
    parser.add_argument("--version", action="version", version=f"latefold {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        if getattr(module, "TAKES_INDEX", True):
            command.add_argument("index", metavar="INDEX", help="the index's folder, or a database's URL")
        if hasattr(module, "configure"):
            module.configure(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    args = _parser().parse_args(argv)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # they would garble our own bars
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may lack a document's characters
    try:
        status = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        fail("interrupted; all that was committed is kept")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush complains
        return 141
    except (ValueError, OSError, ImportError, MemoryError) as error:
        fail(str(error) or "out of memory")
        return 1
