"""The kernels' cache on disk, and filling it quickly on a new machine.

This is the only place that uses Numba's private cache methods. pyproject.toml limits Numba to the versions
that tests/test_first_run.py has passed on.
"""

import logging
import subprocess
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_PATIENCE = 120  # seconds to wait for another process that is compiling the same kernel
_PACKAGE = Path(__file__).parents[1]


@cache
def sources() -> str:
    """A checksum of all compiled code. Numba notices a change to a function's own file only."""
    files = sorted(path for folder in ("kernels", "search") for path in (_PACKAGE / folder).glob("*.py"))
    return f"{zlib.crc32(b''.join(map(Path.read_bytes, files))):08x}"


def default_threads() -> int:
    """The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise."""
    return int(vars(numba.config)["NUMBA_NUM_THREADS"])


class _Cache(FunctionCache):
    """Of the processes that miss a kernel at once, one compiles it and the others load the result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._lock_file, self.held = Path(self.cache_path, f"{function.__qualname__}.lock"), ExitStack()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Cached code needs only Numba's runtime. Readying its whole compiler would double our start-up.
        rtsys.initialize(target_context)
        if (found := self._load(sig, target_context)) is None:
            from filelock import FileLock

            start_compiling()
            with suppress(OSError):  # such as a time-out: then both compile it
                self.held.enter_context(FileLock(self._lock_file, _PATIENCE))
            found = self._load(sig, target_context)
        return found

    def _load(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def attach(kernel: Any) -> None:
    """Give a kernel its cache. With no writable folder, each process compiles for itself."""
    plain = kernel.compile
    try:
        kernel._cache = _Cache(kernel.py_func)
        held = kernel._cache.held
    except RuntimeError:
        held = None

    def compile(signature: Any) -> Any:
        if held is None:
            start_compiling()
        with held or ExitStack():
            return plain(signature)

    kernel.compile = compile


@cache
def start_compiling() -> None:
    """On the first run of this code on this CPU, say so, and set spare cores to compiling the kernels."""
    if compile_ahead("search", "add"):
        logging.getLogger("latefold").warning(
            "latefold: compiling kernels for this CPU, once; this takes a moment"
        )


@cache
def compile_ahead(*stages: str) -> bool:
    """Start a worker for each of these functions of `warmup`. False if that was done before for this CPU.

    It returns at once. The workers outlive a short program, so the next one finds its kernels ready.
    """
    config = vars(numba.config)
    cpu = config["CPU_NAME"] or llvm.get_host_cpu_name(), config["CPU_FEATURES"]
    target = zlib.crc32(repr((sys.version, numba.__version__, cpu, stages)).encode())
    try:
        folder = FunctionCache(sources.__wrapped__).cache_path
        Path(folder, f"started-{sources()}-{target:08x}").touch(exist_ok=False)
    except FileExistsError:
        return False
    except (OSError, RuntimeError):
        return True
    # In a frozen program, `sys.executable` is the program itself.
    if default_threads() > 1 and sys.executable and not getattr(sys, "frozen", False):
        for stage in stages:
            with suppress(OSError):  # then this process compiles each kernel when it needs it
                _WORKERS.append(_start_worker(stage))
    return True


_WORKERS: list[subprocess.Popen[bytes]] = []


def _start_worker(stage: str) -> subprocess.Popen[bytes]:
    # -P keeps the working directory off the path, and the path is then this process's own.
    code = f"import sys; sys.path[:] = sys.argv[1:]; from latefold import warmup; warmup.{stage}()"
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-c", code, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
