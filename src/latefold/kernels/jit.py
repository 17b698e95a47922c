"""How kernels are compiled, and how work is divided among threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numba
from numba.core import types
from numba.extending import intrinsic

from . import cache
from .cache import default_threads

OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}
_compile: Any = partial(numba.njit, **OPTIONS)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL. The disk cache is keyed by the CPU's features."""
    function.__qualname__ += f"_{cache.sources()}"
    kernel = _compile(function, nogil=True)
    cache.attach(kernel)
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


@_intrinsic
def borrow(_typing: Any, array: Any) -> Any:
    """The array without its count of references, each change of which is atomic, and slow in a hot loop."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), generate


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
