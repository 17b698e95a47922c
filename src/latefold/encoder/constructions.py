"""The random matrices of latefold's construction and of the paper's."""

from typing import Any

import numpy as np

from ..codecs.encoder_config import MAX_SIZE, EncoderConfig, check_bits, check_polytope, check_size

DEFAULT_SIZE = 10_240


def improved(
    dim: int, size: int | None, repetitions: int | None, buckets: int | None, block: int | None, seed: int
) -> EncoderConfig:
    """Cross-polytope buckets of unit length, filled at half weight, under orthogonal projections."""
    if size is not None and repetitions is not None:
        raise ValueError("size and repetitions set the same thing: give one of them")
    size = DEFAULT_SIZE if size is None else size
    if size < 2:
        raise ValueError(f"size is {size}, but must be at least 2")
    block = max(1, min(16, dim, size // 2)) if block is None else block
    if buckets is None:
        buckets = 2 * max(1, min(32, dim, size // max(1, 16 * block)))  # eight repetitions, where they fit
    check_polytope(buckets)
    repetitions = size // max(1, buckets * block) if repetitions is None else repetitions
    check_size(dim, repetitions, buckets, block)
    rng = np.random.default_rng(seed)
    return EncoderConfig(
        planes=_orthogonal(rng, repetitions, buckets // 2, dim),
        projection=_orthogonal(rng, repetitions, block, dim) * np.sqrt(dim / block),
        partition="polytope",
        pooling="unit",
        fill="best-token",
    )


def is_improved(config: EncoderConfig) -> bool:
    """Whether `improved` could have made these settings, before any centring."""
    kind = config.partition, config.pooling, config.fill, config.normalize
    plain = config.slots is None and config.sketch is None and config.query_center is None
    return kind == ("polytope", "unit", "best-token", False) and plain and config.projection is not None


def _orthogonal(rng: np.random.Generator, groups: int, rows: int, dim: int) -> np.ndarray:
    """(groups, rows, dim), cut from as few orthogonal matrices as will do, so that their errors cancel."""
    needed = groups * rows
    each = min(needed, dim // rows * rows or dim)
    matrices = np.linalg.qr(rng.standard_normal((-(-needed // each), dim, each)))[0]
    return matrices.transpose(0, 2, 1).reshape(-1, dim)[:needed].reshape(groups, rows, dim)


def paper(
    dim: int,
    repetitions: int,
    bits: int,
    block: int | None,
    planes: Any,
    projection: str,
    fill: bool,
    final_size: int | None,
    normalize: bool,
    seed: int,
) -> EncoderConfig:
    """SimHash buckets that hold means, filled from the nearest bucket, under independent projections."""
    if planes is not None:
        planes = np.asarray(planes, np.float32)
        if planes.ndim != 3 or planes.shape[2] != dim:
            raise ValueError(f"planes has shape {planes.shape}, but must be (repetitions, bits, {dim})")
        repetitions, bits, _ = planes.shape
    check_bits("bits", bits)
    if final_size is not None and not 1 <= final_size <= MAX_SIZE:
        raise ValueError(f"final_size is {final_size}, but must be from 1 to {MAX_SIZE:,}")
    if projection not in ("identity", *_PROJECTIONS):
        raise ValueError(f"projection is {projection!r}: use 'sign', 'gaussian', 'sketch' or 'identity'")
    if projection == "identity" and block not in (None, dim):
        raise ValueError(f"an identity projection keeps all {dim} numbers: leave block out")
    if block is None:
        block = dim if projection == "identity" else min(16, dim)
    check_size(dim, repetitions, 1 << bits, block)
    rng = np.random.default_rng(seed)
    drawn = rng.standard_normal((repetitions, bits, dim))
    return EncoderConfig(
        planes=drawn if planes is None else planes,
        projection=None if block == dim else _PROJECTIONS[projection](rng, (repetitions, block, dim)),
        fill="first-token" if fill else None,
        sketch=None if final_size is None else rng.integers(2 * final_size, size=repetitions * block << bits),
        final_size=None if final_size is None else int(final_size),
        normalize=bool(normalize),
    )


def _signs(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    return rng.choice([-1.0, 1.0], shape) / np.sqrt(shape[1])


def _gaussian(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    return rng.standard_normal(shape) / np.sqrt(shape[1])


def _count_sketch(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    repetitions, block, dim = shape
    targets = rng.integers(block, size=(repetitions, 1, dim))
    return (targets == np.arange(block)[:, None]) * rng.choice([-1.0, 1.0], targets.shape)


_PROJECTIONS = {"sign": _signs, "gaussian": _gaussian, "sketch": _count_sketch}
