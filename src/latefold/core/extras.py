"""Heavy dependencies, imported on use."""

import re
from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that has it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}, which comes with the '{extra}' extra: run {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """A command that names the extra's own packages, so that it works however latefold was installed.

    It must not name latefold, which is not on PyPI: pip could fetch a stranger's package of that name.
    """
    from importlib.metadata import PackageNotFoundError, requires  # slow to import, and rarely needed

    try:
        requirements = requires("latefold") or []
    except PackageNotFoundError:  # run from a clone that is not installed
        requirements = []
    matches = (re.fullmatch(rf"(.*)(?:;| and) extra == .{extra}.", each) for each in requirements)
    packages = " ".join(f'"{match[1]}"' for match in matches if match)
    return f"pip install {packages}" if packages else f'pip install ".[{extra}]" in latefold\'s folder'
