"""How counts and paths are written in messages for users."""

import os


def count(number: int, noun: str) -> str:
    """A number and its noun, as in "1 file" and "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shorten(text: object) -> str:
    """A path, or a text that starts with one, relative to the working directory if it lies below it."""
    return str(text).removeprefix(os.getcwd() + os.sep)
