"""Triton kernels. Each reads stored codes once, and writes nothing but its results."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def maxsim_kernel(
    out: tl.tensor,
    rows: tl.tensor,
    which: tl.tensor,
    queries: tl.tensor,
    query_offsets: tl.tensor,
    offsets: tl.tensor,
    codes: tl.tensor,
    centers: tl.tensor,
    scales: tl.tensor,
    nearest: tl.tensor,
    steps: tl.tensor,
    centroids: tl.tensor,
    levels: tl.tensor,
    depth: int,
    first: int,
    count: int,
    BITS: tl.constexpr,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    QUERY_TILE: tl.constexpr,
    TOKEN_TILE: tl.constexpr,
) -> None:
    """One program scores one query with one passage, SPAN numbers at a time. See `device_records.Records`.

    Bytes meet the query on tensor cores in float16, which holds them exactly; each query token is divided
    by its peak to fit, and sums are float32. Wider codes are multiplied in IEEE float32, never TF32.
    """
    pair = tl.program_id(0).to(tl.int64)
    row = tl.load(rows + pair) - first
    if (row >= 0) & (row < count):
        query = tl.load(which + pair // depth)
        query_start, start = tl.load(query_offsets + query), tl.load(offsets + row)
        query_length = (tl.load(query_offsets + query + 1) - query_start).to(tl.int32)
        length = (tl.load(offsets + row + 1) - start).to(tl.int32)
        totals = tl.zeros((QUERY_TILE,), tl.float32)
        for asked in range(0, query_length, QUERY_TILE):
            asking = asked + tl.arange(0, QUERY_TILE)
            vectors = queries + (query_start + asking)[None, :] * DIM
            real = (asking < query_length)[None, :]
            peaks = tl.full((QUERY_TILE,), 1e-30, tl.float32)
            if BITS < 32:
                for at in range(0, DIM, SPAN):
                    i = at + tl.arange(0, SPAN)[:, None]
                    values = tl.load(vectors + i, real & (i < DIM), 0.0)
                    center = tl.load(centers + row * DIM + i, i < DIM, 0.0).to(tl.float32)
                    totals += tl.sum(values * center, 0)
                    peaks = tl.maximum(peaks, tl.max(tl.abs(values), 0))
            best = tl.full((QUERY_TILE,), float("-inf"), tl.float32)
            for done in range(0, length, TOKEN_TILE):
                # The last tile repeats the last token, which changes no maximum.
                token = start + tl.minimum(done + tl.arange(0, TOKEN_TILE), length - 1)[:, None]
                sums = tl.zeros((TOKEN_TILE, QUERY_TILE), tl.float32)
                for at in range(0, DIM, SPAN):
                    i, j = at + tl.arange(0, SPAN)[:, None], at + tl.arange(0, SPAN)[None, :]
                    values = tl.load(vectors + i, real & (i < DIM), 0.0)
                    if BITS >= 8:
                        code = tl.load(codes + token * WIDTH + j, j < WIDTH, 0)
                    else:
                        group = j // 4 % 8
                        place = j // 32 * (4 * BITS) + group % BITS * 4 + j % 4
                        packed = tl.load(codes + token * (WIDTH * BITS // 8) + place, j < WIDTH, 0)
                        number = (packed.to(tl.int32) >> (group // BITS * BITS)) & ((1 << BITS) - 1)
                        level = tl.load(levels + tl.load(steps + token).to(tl.int32) * 16 + number)
                        centroid = centroids + tl.load(nearest + token).to(tl.int32) * WIDTH
                        code = tl.load(centroid + j, j < WIDTH, 0).to(tl.int32) + level.to(tl.int32)
                        code = tl.minimum(tl.maximum(code, -128), 127)
                    if BITS > 8:
                        sums = tl.dot(code.to(tl.float32), values, sums, input_precision="ieee")
                    else:
                        narrow = (values * (1 / peaks)[None, :]).to(tl.float16)
                        sums = tl.dot(code.to(tl.float16), narrow, sums)
                if BITS < 32:
                    sums *= tl.load(scales + token).to(tl.float32)
                best = tl.maximum(best, tl.max(sums, 0))
            if BITS == 32:
                totals += best
            elif BITS == 16:
                totals += best / 256
            else:
                totals += best * peaks
        tl.store(out + pair, tl.sum(totals, 0))


@triton.jit
def scan_kernel(
    out: tl.tensor,
    tables: tl.tensor,
    columns: tl.tensor,
    offsets: tl.tensor,
    codes: tl.tensor,
    queries: int,
    count: int,
    pitch: int,
    COLUMN_TILE: tl.constexpr,
    ROW_TILE: tl.constexpr,
) -> None:
    """One program sums one query's table entries for ROW_TILE passages. Neighbours share their codes."""
    program = tl.program_id(0).to(tl.int64)
    query, row = program % queries, program // queries * ROW_TILE + tl.arange(0, ROW_TILE)
    start = tl.load(offsets + query)
    touched = (tl.load(offsets + query + 1) - start).to(tl.int32)
    sums = tl.zeros((COLUMN_TILE, ROW_TILE), tl.float32)
    for done in range(0, touched, COLUMN_TILE):
        at = done + tl.arange(0, COLUMN_TILE)[:, None]
        real = (at < touched) & (row < count)[None, :]
        column = tl.load(columns + start + at, at < touched, 0)
        code = tl.load(codes + column * count + row[None, :], real, 0).to(tl.int32)
        sums += tl.load(tables + (start + at) * 256 + code, real, 0.0)
    tl.store(out + query * pitch + row, tl.sum(sums, 0), row < count)


SCAN_TILES = {"COLUMN_TILE": 16, "ROW_TILE": 256}


def maxsim_constants(bits: int, dim: int, width: int) -> dict[str, int]:
    span = min(128 if bits == 8 else 32, max(16, triton.next_power_of_2(dim)))
    return {"BITS": bits, "DIM": dim, "WIDTH": width, "SPAN": span, "QUERY_TILE": 32, "TOKEN_TILE": 64}


def maxsim(out: Tensor, *arguments: Tensor | int | None, bits: int, dim: int, width: int) -> None:
    maxsim_kernel[(out.numel(),)](out, *arguments, **maxsim_constants(bits, dim, width))


def scan(out: Tensor, tables: Tensor, columns: Tensor, offsets: Tensor, codes: Tensor) -> None:
    queries, count = out.shape
    programs = queries * triton.cdiv(count, SCAN_TILES["ROW_TILE"])
    scan_kernel[(programs,)](
        out, tables, columns, offsets, codes, queries, count, out.stride(0), **SCAN_TILES
    )
