"""Processes that work on one thread, with this source tree's latefold or with another's."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def _prepare(tree: Path | None) -> None:
    # Nothing has imported NumPy or latefold yet, so both changes take effect.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    if tree:
        sys.path.insert(0, str(tree))


def worker(tree: Path | None = None) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"), _prepare, (tree,))


def in_own_process(work: Callable[..., T], *arguments: object, tree: Path | None = None) -> T:
    with worker(tree) as process:
        return process.submit(work, *arguments).result()
