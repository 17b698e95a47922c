"""Operations on runs of floats too short for the loops that LLVM would make of them."""

from numba.core import types

from .vector import F32, I32, I64, Value, Variable, emitted, loop


@emitted(types.int64)
def strongest(scores: Value, count: Value) -> Value:
    """2 * j + (1 if negative) for the score of largest magnitude. Reads up to 15 floats past `count`.

    The answer replaces the magnitude's 11 lowest bits, so that one integer maximum finds it.
    """
    best = Variable(scores.constant(0, I32, 16))
    with loop(count, 16) as first:
        bits = (scores + first * 4).load(I32, 16)
        lanes = scores.constant(list(range(16)), I32, 16) + first.narrow(I32)
        keys = bits & 0x7FFFF800 | lanes << 1 | bits >> 31
        best.value = best.value.max((lanes < count.narrow(I32)).choose(keys, 0))
    return (best.value.reduce(Value.max) & 0x7FF).widen(I64)


@emitted()
def add(target: Value, source: Value, count: Value) -> None:
    whole = count & -8
    with loop(whole * 4, 32) as at:
        (target + at).store((target + at).load(F32, 8) + (source + at).load(F32, 8))
    with loop(count - whole) as rest:
        at = (whole + rest) * 4
        (target + at).store((target + at).load(F32) + (source + at).load(F32))


@emitted(types.int64)
def ones(bits: Value) -> Value:
    return bits.call("llvm.ctpop.i64", I64)


@emitted(types.int64)
def scatter(number: Value) -> Value:
    """A hash of 32 bits, by Fibonacci's multiplier."""
    return number * -0x61C8864680B583EB >> 32


def _dot(left: Value, right: Value, count: Value) -> Value:
    whole = count & -8
    sums = Variable(left.constant(0, F32, 8))
    with loop(whole * 4, 32) as at:
        sums.value = sums.value.multiply_add((left + at).load(F32, 8), (right + at).load(F32, 8))
    total = Variable(sums.value.reduce(Value.__add__))
    with loop(count - whole) as rest:
        total.value += (left + (whole + rest) * 4).load(F32) * (right + (whole + rest) * 4).load(F32)
    return total.value


dot = emitted(types.float32)(_dot)


@emitted(types.float32)
def square(source: Value, count: Value) -> Value:
    return _dot(source, source, count)


@emitted()
def scale(target: Value, source: Value, count: Value, factor: Value) -> None:
    whole = count & -8
    with loop(whole * 4, 32) as at:
        (target + at).store((source + at).load(F32, 8) * factor)
    with loop(count - whole) as rest:
        at = (whole + rest) * 4
        (target + at).store((source + at).load(F32) * factor)


@emitted(types.float32)
def peak(source: Value, count: Value) -> Value:
    """The largest magnitude, or NaN if there is one. Compared as integers, which keep that order."""
    whole = count & -16
    peaks = Variable(source.constant(0, I32, 16))
    with loop(whole * 4, 64) as at:
        peaks.value = peaks.value.max((source + at).load(I32, 16) & 0x7FFFFFFF)
    most = Variable(peaks.value.reduce(Value.max))
    with loop(count - whole) as rest:
        most.value = most.value.max((source + (whole + rest) * 4).load(I32) & 0x7FFFFFFF)
    return most.value.view(F32)


@emitted()
def prefetch(address: Value, size: Value) -> None:
    with loop(size, 64) as at:
        (address + at).prefetch()
