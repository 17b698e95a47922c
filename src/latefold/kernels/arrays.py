"""Allocate arrays in kernels.

Numba compiles `np.empty` and `np.zeros` as several functions for each type and rank, which adds seconds to
the first run. These are emitted in place. They also start on a cache line, since a split load costs two.
"""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def _allocator(clear: bool) -> Callable[..., Any]:
    def infer(_typing: Any, shape: Any, dtype: Any) -> Any:
        kinds = list(getattr(shape, "types", [shape]))  # a tuple of sizes, or one size
        result = types.Array(dtype.dtype, len(kinds), "C")

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            raws = cgutils.unpack_tuple(builder, arguments[0]) if len(kinds) > 1 else arguments[:1]
            sizes = [context.cast(builder, *pair, types.intp) for pair in zip(raws, kinds, strict=True)]
            element = context.get_data_type(result.dtype)
            strides = [context.get_constant(types.intp, context.get_abi_sizeof(element))]
            for size in reversed(sizes):
                strides.insert(0, builder.mul(strides[0], size))
            memory = context.nrt.meminfo_alloc_aligned(builder, strides[0], 64)
            data, array = (
                context.nrt.meminfo_data(builder, memory),
                context.make_array(result)(context, builder),
            )
            if clear:
                cgutils.memset(builder, data, strides[0], 0)
            data = builder.bitcast(data, element.as_pointer())
            populate_array(array, data, sizes, strides[1:], strides[-1], memory)
            return array._getvalue()

        return result(shape, dtype), generate

    return intrinsic(infer)


empty, zeros = _allocator(clear=False), _allocator(clear=True)
