"""A small language for SIMD loops: Python operators on `Value`s emit LLVM vector code.

A function marked `@emitted` runs once, when the kernel that calls it is compiled. Its Python loops
unroll, and `loop` makes a loop in the emitted code.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


def _bits(element: ir.Type) -> int:
    return 32 if element == F32 else element.width


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        instruction = getattr(self.builder, on_floats if self.element == F32 else on_integers)
        return self._new(instruction(self.raw, self._like(other)))

    return apply


class Value:
    """A scalar or a vector in emitted code. An address is an I64 scalar."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element = raw.type.element if self.lanes else raw.type

    def _new(self, raw: ir.Value) -> "Value":
        return Value(self.builder, raw)

    def _like(self, other: Any) -> ir.Value:
        if not isinstance(other, Value):
            return self.constant(other, self.element, self.lanes).raw
        return other.raw if other.lanes == self.lanes else other.splat(self.lanes).raw

    def _of(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    def __lt__(self, other: Any) -> "Value":
        compare = self.builder.fcmp_ordered if self.element == F32 else self.builder.icmp_signed
        return self._new(compare("<", self.raw, self._like(other)))

    def choose(self, if_true: "Value", if_false: Any) -> "Value":
        return self._new(self.builder.select(self.raw, if_true.raw, if_true._like(if_false)))

    def min(self, other: "Value") -> "Value":
        return (self < other).choose(self, other)

    def max(self, other: "Value") -> "Value":
        return (other < self).choose(self, other)

    def constant(self, value: Any, element: ir.Type, lanes: int = 0) -> "Value":
        """One number in every lane, or a list with a number for each."""
        if not lanes:
            return self._new(ir.Constant(element, value))
        values = value if isinstance(value, list) else [value] * lanes
        return self._new(ir.Constant(ir.VectorType(element, lanes), values))

    def call(self, name: str, result: ir.Type, *others: "Value") -> "Value":
        """An LLVM intrinsic, with this value as its first argument."""
        arguments = [value.raw for value in (self, *others)]
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self._new(
            self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)
        )

    def multiply_add(self, left: "Value", right: "Value") -> "Value":
        return left.call(f"llvm.fmuladd.v{self.lanes}f32", self.raw.type, right, self)

    def load(self, element: ir.Type, lanes: int = 0) -> "Value":
        kind = ir.VectorType(element, lanes) if lanes else element
        return self._new(self.builder.load(self.builder.inttoptr(self.raw, kind.as_pointer()), align=1))

    def store(self, value: "Value") -> None:
        self.builder.store(value.raw, self.builder.inttoptr(self.raw, value.raw.type.as_pointer()), align=1)

    def prefetch(self) -> None:
        """Start reading this address's cache line. Any address is safe."""
        target = self._new(self.builder.inttoptr(self.raw, I8.as_pointer()))
        target.call("llvm.prefetch.p0", ir.VoidType(), *(self.constant(flag, I32) for flag in (0, 3, 1)))

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `other`."""
        chosen = list(lanes)
        order = self.constant(chosen, I32, len(chosen))
        return self._new(self.builder.shuffle_vector(self.raw, (other or self).raw, order.raw))

    def splat(self, lanes: int) -> "Value":
        return self._new(self.builder.bitcast(self.raw, ir.VectorType(self.element, 1))).pick([0] * lanes)

    def split(self, lanes: int) -> list["Value"]:
        return [self.pick(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Reduce the lanes to a scalar."""
        if self.lanes == 1:
            return self._new(self.builder.bitcast(self.raw, self.element))
        return combine(*self.split(self.lanes // 2)).reduce(combine)

    def view(self, element: ir.Type) -> "Value":
        """The same bits as another type."""
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return self._new(self.builder.bitcast(self.raw, ir.VectorType(element, lanes) if lanes else element))

    def widen(self, element: ir.Type, *, signed: bool = True) -> "Value":
        return self._new((self.builder.sext if signed else self.builder.zext)(self.raw, self._of(element)))

    def narrow(self, element: ir.Type) -> "Value":
        return self._new(self.builder.trunc(self.raw, self._of(element)))

    def to_float(self) -> "Value":
        return self._new(self.builder.sitofp(self.raw, self._of(F32)))

    def to_integer(self) -> "Value":
        return self._new(self.builder.fptosi(self.raw, self._of(I32)))


class Variable:
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once(initial.builder, initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


@contextmanager
def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`for index in range(0, stop, step)` in emitted code."""
    with cgutils.for_range_slice(stop.builder, I64(0), stop.raw, I64(step)) as (index, _):
        yield Value(stop.builder, index)


def emitted(returns: types.Type = types.void) -> Callable[[Callable[..., Value | None]], Any]:
    """Make a function of `Value`s callable from kernels. Arrays arrive as their addresses."""

    def decorate(body: Callable[..., Value | None]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            def convert(kind: types.Type, raw: ir.Value) -> ir.Value:
                if isinstance(kind, types.Array):
                    return builder.ptrtoint(context.make_array(kind)(context, builder, raw).data, I64)
                wanted = types.float32 if isinstance(kind, types.Float) else types.int64
                return context.cast(builder, raw, kind, wanted)

            raws = map(convert, signature.args[0], cgutils.unpack_tuple(builder, packed[0]))
            result = body(*(Value(builder, raw) for raw in raws))
            return context.get_dummy_value() if result is None else result.raw

        def infer(_typing: Any, *kinds: types.Type) -> Any:
            return returns(types.StarArgTuple.from_types(kinds)), generate

        infer.__name__ = body.__name__
        return intrinsic(infer)

    return decorate
