"""A search's first stage: an estimate of every passage's score, from which the shortlists are drawn.

A source of estimates is a named tuple with a compiled `estimate` method, as `EncodingScan` is. The rerank
is compiled for each kind of source and knows nothing else about it, so no Python runs between the two.
"""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import overload_method

from ..kernels.jit import OPTIONS


def estimator(kind: type) -> Callable[[Callable[..., Any]], None]:
    """Make a function the `estimate(table, address, length, out)` method of a named tuple, in kernels.

    It gets a query's address and token count. It fills `out` by position, with EXCLUDED where the table's
    masks say so, and may write `scan.OVERRUN` places past the last. It returns, for each partition, the
    factor by which to multiply the misses that the depth policy expects there.
    """

    def register(function: Callable[..., Any]) -> None:
        @overload_method(types.BaseNamedTuple, "estimate", strict=False, jit_options=OPTIONS)  # type: ignore[call-arg]
        def choose(source: Any, table: Any, address: Any, length: Any, out: Any) -> Any:
            return function if source.instance_class is kind else None

    return register
