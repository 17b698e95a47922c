"""Hard collections, made from any ordinary one: copies, uneven norms and lengths, and distant regions.

Each case takes passages, queries and a random generator. It returns documents, which are lists of passages,
and queries.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

Sets = list[np.ndarray]
Case = tuple[list[Sets], Sets]
Generator = np.random.Generator


def _unit(tokens: np.ndarray) -> np.ndarray:
    return (tokens / np.linalg.norm(tokens, axis=-1, keepdims=True)).astype(np.float32)


def _noise(rng: Generator, like: np.ndarray) -> np.ndarray:
    return rng.standard_normal(like.shape, np.float32) / np.float32(np.sqrt(like.shape[-1]))


def plain(passages: Sets, queries: Sets, _: Generator | None = None) -> Case:
    return [[tokens] for tokens in passages], queries


def copies(passages: Sets, queries: Sets, rng: Generator, count: int, noise: float = 0) -> Case:
    """`count` of each of some passages, with noise of this length added to each token."""
    originals = passages[: len(passages) // 2 // count] * count
    return plain([_unit(tokens + noise * _noise(rng, tokens)) for tokens in originals], queries)


def popular(passages: Sets, queries: Sets, rng: Generator) -> Case:
    """Passages repeated as on the web, by Zipf's law, and each copy without a tenth of its tokens."""
    drawn = np.repeat(np.arange(len(passages)), rng.zipf(2, len(passages)).clip(1, 500))[: len(passages)]
    shuffled = (rng.permutation(passages[row]) for row in drawn)
    return plain([tokens[len(tokens) // 10 :] for tokens in shuffled], queries)


def scaled(
    passages: Sets, queries: Sets, rng: Generator, factors: Callable, each_token: bool = False
) -> Case:
    """Each passage, or each token, times a factor that is drawn by `factors(rng, shape)`."""
    shapes = ((len(tokens) if each_token else 1, 1) for tokens in passages)
    drawn = (factors(rng, shape).astype(np.float32) for shape in shapes)
    return plain([tokens * factor for tokens, factor in zip(passages, drawn, strict=True)], queries)


def outliers(share: float, factor: float) -> Callable:
    return lambda rng, shape: np.where(rng.random(shape) < share, factor, 1)


def lognormal(sigma: float) -> Callable:
    return lambda rng, shape: rng.lognormal(0, sigma, shape)


def _cut(passages: Sets, queries: Sets, lengths: np.ndarray) -> Case:
    tokens, ends = np.concatenate(passages), np.cumsum(lengths)
    return plain(np.split(tokens, ends[ends < len(tokens)])[:-1], queries)


def titles_and_pages(passages: Sets, queries: Sets, rng: Generator, short: int, long: int) -> Case:
    """One long passage to every 200 short ones."""
    pages = 30 * max(1, round(len(passages) / 6030))
    return _cut(passages, queries, rng.permutation([short] * 200 * pages + [long] * pages))


def any_length(passages: Sets, queries: Sets, rng: Generator, sigma: float) -> Case:
    return _cut(passages, queries, rng.lognormal(np.log(16), sigma, len(passages)).clip(1, 4000).astype(int))


def regions(passages: Sets, queries: Sets, rng: Generator, count: int, distance: float = 2) -> Case:
    """Four passages a document, each moved to one of `count` regions, as the languages of one model are."""
    axes = distance * _unit(rng.standard_normal((count, passages[0].shape[1])))
    moved, asked = ([_unit(tokens + rng.choice(axes)) for tokens in sets] for sets in (passages, queries))
    return [moved[first : first + 4] for first in range(0, len(moved), 4)], asked


def in_a_cone(passages: Sets, queries: Sets, rng: Generator, case: Callable) -> Case:
    """Another case, of tokens that share one direction, with a mean cosine of 0.95."""
    axis = _unit(rng.standard_normal(passages[0].shape[1]))
    return case(*([_unit(0.26 * tokens + axis) for tokens in sets] for sets in (passages, queries)), rng)


def crowded(passages: Sets, queries: Sets, rng: Generator) -> Case:
    """Each query's tokens share a direction that the passages lack."""
    return plain(passages, [_unit(tokens / 2 + _unit(_noise(rng, tokens[0]))) for tokens in queries])


CASES: dict[str, Callable[[Sets, Sets, Generator], Case]] = {
    "as it is": plain,
    "40 copies": partial(copies, count=40),
    "4 copies": partial(copies, count=4),
    "40 near-copies": partial(copies, count=40, noise=0.3),
    "40 loose copies": partial(copies, count=40, noise=1),
    "edited copies, Zipf": popular,
    "0.2% of passages x3": partial(scaled, factors=outliers(0.002, 3)),
    "2% of passages x1.15": partial(scaled, factors=outliers(0.02, 1.15)),
    "0.1% of tokens x3": partial(scaled, factors=outliers(0.001, 3), each_token=True),
    "passage norms, sigma 1": partial(scaled, factors=lognormal(1)),
    "passage norms, sigma 0.1": partial(scaled, factors=lognormal(0.1)),
    "token norms, sigma 0.5": partial(scaled, factors=lognormal(0.5), each_token=True),
    "5 and 1,200 tokens": partial(titles_and_pages, short=5, long=1200),
    "10 and 55 tokens": partial(titles_and_pages, short=10, long=55),
    "lengths, sigma 1.2": partial(any_length, sigma=1.2),
    "2 regions": partial(regions, count=2),
    "3 close regions": partial(regions, count=3, distance=0.7),
    "20 regions": partial(regions, count=20),
    "cone": partial(in_a_cone, case=plain),
    "cone, 0.2% x1.03": partial(in_a_cone, case=partial(scaled, factors=outliers(0.002, 1.03))),
    "cone, 1% x1.007": partial(in_a_cone, case=partial(scaled, factors=outliers(0.01, 1.007))),
    "crowded queries": crowded,
}
