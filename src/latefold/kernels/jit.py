"""How kernels are compiled, cached and spread over threads."""

import logging
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
from numba.core import event, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic


@cache
def _checksum(folder: Path) -> int:
    """Numba's cache notices a change to a function's own file only, and compiled functions inline each other."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


_compile: Any = partial(
    numba.njit, error_model="numpy", fastmath={"reassoc", "contract"}, no_cfunc_wrapper=True
)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Cached code needs only Numba's runtime. Readying its whole compiler would double our start-up."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL. The disk cache is keyed by the CPU's features."""
    folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
    function.__qualname__ += f"_{sum(map(_checksum, folders)):x}"
    kernel = _compile(function, nogil=True)
    with suppress(RuntimeError):  # with no writable folder, each process compiles for itself
        kernel._cache = _Cache(function)
    return kernel


def inner(function: Callable[..., Any]) -> Any:
    """A kernel that only other kernels call: it is cached as a part of them."""
    return _compile(function, no_cpython_wrapper=True)


@_intrinsic
def pointer(_typing: Any, _address: Any) -> Any:
    """An integer address as the pointer that `numba.carray` takes."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@_intrinsic
def keep(_typing: Any, array: Any) -> Any:
    """Hold an array until here. Numba frees one after its last use, and its address is not a use."""
    return types.void(array), lambda context, *_: context.get_dummy_value()


def default_threads() -> int:
    return int(
        vars(numba.config)["NUMBA_NUM_THREADS"]
    )  # the cores that this process may use, unless overridden


def parallel_for(work: Callable[[slice], object], count: int, threads: int | None, grain: int = 1) -> None:
    """Call `work` on slices that cover range(count), each of at least `grain` items."""
    threads = threads or default_threads()
    pieces = min(16 * threads, count // grain)
    if threads == 1 or pieces < 2:
        work(slice(0, count))
        return
    bounds = [count * piece // pieces for piece in range(pieces + 1)]
    with ThreadPoolExecutor(threads) as pool:  # made per call, so that a forked process has no dead pool
        list(pool.map(work, [slice(start, stop) for start, stop in pairwise(bounds)]))


@cache
def _announce() -> None:
    logging.getLogger("latefold").warning(
        "latefold: compiling kernels for this CPU, once; this takes a moment"
    )


class _Announcer(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("latefold."):
            _announce()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
