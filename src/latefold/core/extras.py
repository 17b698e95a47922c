"""Heavy dependencies, imported on use."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}, which comes with the '{extra}' extra: "
            f"run pip install '.[{extra}]' in latefold's folder"
        ) from error
