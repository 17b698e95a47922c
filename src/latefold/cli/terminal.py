"""Output. Whatever came from a user or a file is printed as text, never as markup or escape codes."""

import json
import re
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

# Control characters, line separators, the overrides of writing direction, and lone surrogates.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape(text: str) -> str:
    """`text` on one line, with the characters that a terminal would obey spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(line: str | Text, *, stderr: bool = False) -> None:
    """Print one line. A `Text` must have been made of escaped strings."""
    console(stderr=stderr).print(escape(line) if isinstance(line, str) else line, soft_wrap=True)


def warn(message: str) -> None:
    say(message, stderr=True)


def fail(message: str) -> None:
    warn(f"latefold: error: {message.strip()}")


def emit(result: Any) -> None:
    """Print JSON. It is ASCII, so no escape code gets through."""
    print(json.dumps(result, default=str))


def progress() -> Progress:
    """Bars on standard error, which vanish when done and stay out of logs."""
    errors = console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        speed_estimate_period=300,
    )
