"""Every emitted loop on every instruction set: run against NumPy where this CPU can, and compiled elsewhere.

A path is chosen on import, so each check runs this file as a script in a process of its own.
"""

import inspect
import os
import platform
import subprocess
import sys
import time

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from numba import njit
from numba.core.codegen import get_host_cpu_features
from numpy.testing import assert_allclose, assert_array_equal

from latefold.kernels import isa, vector

PATHS = {path.name: path for path in isa.PATHS}
INSTRUCTIONS = {
    "avx512-vnni": ["vpdpbusd", "vpshufb", "zmm"],
    "avx512": ["vpmaddubsw", "vpshufb", "zmm"],
    "avx2": ["vpmaddubsw", "vpshufb", "vfmadd"],
    "neon-dotprod": ["sdot", "tbl", "fmla"],
    "neon": ["tbl", "fmla"],
}
ON_ARM = platform.machine().lower() in ("arm64", "aarch64")


def features(name):
    return ",".join(f"+{need}" for need in PATHS[name].needs)


def runs_here(name):
    if ON_ARM:  # where NEON cannot be switched off
        return name in ("neon", isa.ISA.name)
    return set(get_host_cpu_features().split(",")).issuperset(f"+{need}" for need in PATHS[name].needs)


def script(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, __file__, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", PATHS)
def test_path(name, tmp_path):
    if runs_here(name):
        cpu = {"NUMBA_NUM_THREADS": "1", "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features(name)}
        assert script("run", name, NUMBA_CACHE_DIR=str(tmp_path), **cpu).strip() == f"{name} agrees"
    else:
        assembly = script("compile", name)
        assert all(instruction in assembly for instruction in INSTRUCTIONS.get(name, ["ret"]))


def record_loops():
    """The `@emitted` functions of the modules that are imported from now on, and those that were emitted."""
    bodies, emitted, original = [], set(), vector.emitted

    def recording(*returns):
        def decorate(body):
            def noted(*values):
                emitted.add(body)
                return body(*values)

            bodies.append(body)
            return original(*returns)(noted)

        return decorate

    vector.emitted = recording
    return bodies, emitted


def assemble(name):
    isa.ISA = PATHS[name]
    bodies, _ = record_loops()
    import latefold.search.cascade  # noqa: F401

    module = ir.Module()
    for body in bodies:
        parameters = inspect.signature(body).parameters
        kinds = [vector.F32 if each in ("factor", "weight") else vector.I64 for each in parameters]
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), f"loop_{body.__name__}")
        builder = ir.IRBuilder(function.append_basic_block())
        values = [vector.Value(builder, argument) for argument in function.args]
        if (result := body(*values)) is not None:
            values[0].store(result)
        builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = f"{'aarch64' if name.startswith('neon') else 'x86_64'}-unknown-linux-gnu"
    parsed = llvm.parse_assembly(str(module))
    parsed.triple = triple
    parsed.verify()
    print(
        llvm.Target.from_triple(triple).create_target_machine(features=features(name)).emit_assembly(parsed)
    )


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def check_blocks(rng):
    from latefold.kernels import blocks

    @njit
    def run(source, count, summed, scaled):
        blocks.add(summed, source, count)
        blocks.scale(scaled, source, count, 0.5)
        blocks.prefetch(0, count)
        peak = blocks.peak(source, count)
        return blocks.square(source, count), blocks.strongest(source, count), blocks.ones(count), peak

    for count in [*range(1, 35), 1024]:
        source, (summed, scaled) = floats(rng, count + 16), np.ones((2, count + 16), np.float32)
        source[count:] = 99
        square, strongest, ones, peak = run(source, count, summed, scaled)
        used, untouched = source[:count], [1] * 16
        assert_array_equal(summed, [*used + 1, *untouched])
        assert_array_equal(scaled, [*used / 2, *untouched])
        assert_allclose(square, used @ used, rtol=1e-5)
        assert peak == abs(used).max()
        assert (strongest, ones) == (np.stack([used, -used], axis=1).argmax(), count.bit_count())


def check_tiles(rng):
    from latefold.kernels import tiles

    @njit
    def run(query, packed, rows, codes, scales, out):
        at, count = np.int64(rows.ctypes.data), len(rows)
        tiles.products(at, count, packed, out)
        small = tiles.pack_bytes(query, codes.shape[1])
        in_bytes = tiles.maxsim_bytes(
            small, np.int64(codes.ctypes.data), np.int64(scales.ctypes.data), count, at
        )
        rough = np.empty_like(out)
        tiles.rough_products(at, count, rows.shape[1], small, rough)
        return tiles.maxsim_floats(packed, at, count, at), in_bytes, small, rough

    for dim, tokens, count in [(2, 1, 1), (17, 9, 5), (128, 32, 7), (130, 33, 13), (4096, 3, 6)]:
        for extreme in (False, True):  # the largest sums that there can be, to catch saturation
            width = -(-dim // 16) * 16
            query, rows = floats(rng, tokens, dim), floats(rng, count, dim)
            codes = rng.integers(256, size=(count, width), dtype=np.uint8)
            if extreme:
                query[:], codes[0] = np.sign(query[:, :1]), 255
            scales = rng.integers(1, 9, count).astype(np.float32) / 8
            packed = tiles.pack_floats(query)
            out = np.empty((count, len(packed) * tiles.PANEL), np.float32)
            halves = (scales.view(np.uint32) >> 16).astype(np.uint16)
            in_floats, in_bytes, small, rough = run(query, packed, rows, codes, halves, out)
            assert_allclose(out[:, :tokens], rows @ query.T, atol=1e-3)
            assert_allclose(rough[:, :tokens], rows @ query.T, atol=0.15 * dim**0.5)
            assert_allclose(in_floats, (rows @ query.T).max(axis=0).sum(), rtol=1e-4)

            words = small.reshape(len(small), -1, tiles.PANEL).transpose(0, 2, 1).reshape(-1, width // 4 + 2)
            steps = words[:tokens, -1:].astype(np.float64)
            rounded = words[:tokens, :-2].copy().view(np.int8)[:, :dim] * steps
            assert (abs(rounded - query) <= 0.501 * steps).all() and steps.max() <= abs(query).max() / 15
            expected = (rounded @ ((codes[:, :dim] - 128.0) * scales[:, None]).T).max(axis=1)
            assert_allclose(in_bytes, expected.sum(), atol=1e-5 * abs(expected).sum())


def check_scan(rng):
    from latefold.kernels import scan

    @njit
    def signs(encoding, mean, out):
        scan.signs(encoding, mean, len(out), out)

    @njit
    def tabulate(values, factor, out):
        scan._tabulate(values, factor, out)

    @njit
    def accumulate(codes, count, columns, tables, out):
        scan._accumulate(codes, count, count, columns, tables, 0.5, out)

    encoding, mean, bits = floats(rng, 72), floats(rng, 72), np.empty(9, np.uint8)
    centred = encoding - mean
    signs(encoding, mean, bits)
    assert_array_equal(encoding, centred)
    assert_array_equal(bits, np.packbits(centred < 0, bitorder="little"))

    values, table = floats(rng, 2, 4), np.empty((2, 16), np.int8)
    tabulate(values, 10.0, table)
    assert_array_equal(table, np.rint(10 * values @ (1 - 2 * (np.arange(16) >> np.arange(4)[:, None] & 1))))

    for count in (1, 31, 32, 33, 64, 65, 200):
        flat = rng.integers(256, size=20 * count + scan.OVERRUN, dtype=np.uint8)
        columns = rng.permutation(20)[: 2 * scan._GROUP].astype(np.int32)
        tables = rng.integers(-7, 8, (scan._GROUP, 2, 16), dtype=np.int8)
        out = np.ones(count + scan.OVERRUN + 1, np.float32)
        accumulate(flat, count, columns, tables, out)
        codes = flat[: 20 * count].reshape(20, count)[columns[: scan._GROUP]]
        sums = sum(low[code & 15] + high[code >> 4] for (low, high), code in zip(tables, codes, strict=True))
        assert_array_equal([*out[:count], out[-1]], [*1 + sums / 2, 1])


def check_unpack(rng):
    from latefold.kernels import records

    @njit
    def run(header, codes, bits, centroids, levels, out):
        records._unpack(
            header, codes, len(out), bits, out.shape[1], centroids, len(centroids) - 1, levels, out
        )

    for bits, width, count in [(1, 32, 1), (1, 96, 5), (2, 64, 3), (4, 32, 2), (4, 160, 7)]:
        centroids = rng.integers(-128, 128, (300, width), dtype=np.int8)
        levels = rng.integers(-90, 90, (256, 16), dtype=np.int8)
        nearest, steps = rng.integers(300, size=count, dtype=np.uint16), rng.integers(256, size=count)
        numbers = rng.integers(1 << bits, size=(count, width // 32, 8, 4), dtype=np.uint8)
        words = np.zeros((count, width // 32, bits, 4), np.uint8)
        for group in range(8):
            words[:, :, group % bits] |= numbers[:, :, group] << group // bits * bits
        header = np.concatenate([nearest.view(np.uint8), steps.astype(np.uint8)])
        out = np.empty((count, width), np.uint8)
        run(header, np.pad(words.ravel(), (0, 16)), bits, centroids, levels, out)
        expected = centroids[nearest].astype(int) + levels[steps[:, None], numbers.reshape(count, width)]
        assert_array_equal(out, expected.clip(-128, 127) + 128)


def check_lists(rng):
    from latefold.kernels import blocks, lists, paging, tiles

    offset = isa.ISA.offset

    @njit
    def run(codes, scales, squares, panel, panel_squares, keys, query, floats):
        tiles.keep_nearest(codes, scales, squares, len(codes), codes.shape[1], panel, panel_squares, 64, keys)
        clock = np.zeros(2, np.int64)
        paging._read_clock(clock)
        paging._advise(0, 0)
        in_bytes = lists._byte_dot(codes, query, len(query)) - offset * query.astype(np.int64).sum()
        return in_bytes, blocks.dot(floats[0], floats[1], 13), blocks.scatter(7), clock[0] * 10**9 + clock[1]

    for width, count in [(64, 1), (192, 13)]:
        points, scales = floats(rng, tiles.PANEL, width), np.full(count, 1 / 30, np.float32)
        nearest = rng.integers(tiles.PANEL, size=count)
        codes = (np.rint(points[nearest] * 30).clip(-127, 127) + 128).astype(np.uint8)
        codes[0, :8], query, pair = 255, rng.integers(-63, 64, width, np.int8), floats(rng, 2, 13)
        query[:8], keys = 63, np.full((count, tiles.LANES), 0x7FFF0000, np.int32)
        squares, own = ((each**2).sum(axis=1, dtype=np.float32) for each in (points, (codes - 128.0) / 30))
        before = time.monotonic_ns()
        in_bytes, dot, hashed, now = run(
            codes, scales, own, tiles.pack_bytes(points, width), squares, keys, query, pair
        )
        assert before <= now <= time.monotonic_ns()
        assert_array_equal(keys.min(axis=1) % (1 << tiles.INDEX_BITS), 64 + nearest)
        assert (in_bytes, hashed) == ((codes[0] - 128.0) @ query, 7 * 0x9E3779B97F4A7C15 % 2**64 >> 32)
        assert_allclose(dot, pair[0] @ pair[1], atol=1e-5)


def run_loops(name):
    bodies, emitted = record_loops()
    import latefold.search.cascade  # noqa: F401

    for check in (check_blocks, check_tiles, check_scan, check_unpack, check_lists):
        check(np.random.default_rng(0))
    assert emitted == set(bodies), f"no check runs {set(bodies) - emitted}"
    print(isa.ISA.name, "agrees")


if __name__ == "__main__":
    {"run": run_loops, "compile": assemble}[sys.argv[1]](sys.argv[2])
