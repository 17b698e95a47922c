"""What the engine must compute, in plain NumPy and Python, and seeded data to try it on."""

import operator

import numpy as np


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def random_sets(seed, lengths, dim):
    rng = np.random.default_rng(seed)
    return [unit(rng.standard_normal((length, dim))).astype(np.float32) for length in lengths]


def topical(seed, count, dim=32, tokens=16):
    """Documents that draw noisy words from one vocabulary, so that they have near neighbours."""
    words, rng = random_sets(0, [400], dim)[0], np.random.default_rng(seed)
    lengths = rng.integers(tokens // 2, tokens * 3 // 2, count)
    noise = [0.3 * rng.standard_normal((length, dim)) / np.sqrt(dim) for length in lengths]
    return [unit(words[rng.integers(len(words), size=len(n))] + n).astype(np.float32) for n in noise]


def cone(sets, seed):
    """The sets squeezed around one direction, to a mean cosine of about 0.95."""
    axis = random_sets(10_000 + seed, [1], sets[0].shape[1])[0]
    return [unit(np.float32(0.26) * tokens + axis) for tokens in sets]


def names(count, prefix=""):
    return [f"{prefix}{number}" for number in range(count)]


def _tokens(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors[vectors.any(axis=1)]


def maxsim(query, documents):
    return np.array([(_tokens(query) @ _tokens(tokens).T).max(axis=1).sum() for tokens in documents])


def score_table(queries, documents):
    """`maxsim` for many queries with no padding, as (queries, documents)."""
    tokens, starts = np.concatenate(documents), np.cumsum([0, *map(len, documents)])[:-1]
    return np.array([np.maximum.reduceat(query @ tokens.T, starts, axis=1).sum(axis=0) for query in queries])


def recall(results, table, ids, k=10):
    """The mean share of the exact top k that was found. A document that ties with the k-th counts."""
    column, found = {id: position for position, id in enumerate(ids)}, 0
    for hits, scores in zip(results, table, strict=True):
        assert len({hit.id for hit in hits}) == len(hits) == k
        found += sum(scores[column[hit.id]] >= np.sort(scores)[-k] for hit in hits)
    return found / (k * len(table))


def paper_encoding(config, vectors, query=False):
    """MUVERA: SimHash buckets of sums or means, filled from the nearest bucket, then projected."""
    tokens, blocks = _tokens(vectors), []
    for repetition, planes in enumerate(config.planes):
        assignments = (tokens @ planes.T > 0) @ (1 << np.arange(len(planes)))
        values = tokens if config.projection is None else tokens @ config.projection[repetition].T
        for bucket in range(1 << len(planes)):
            inside = values[assignments == bucket]
            if query or not (len(inside) or config.fill):
                blocks.append(inside.sum(axis=0))
            elif len(inside):
                blocks.append(inside.mean(axis=0))
            else:
                blocks.append(
                    values[np.argmin([int(assigned ^ bucket).bit_count() for assigned in assignments])]
                )
    encoding = np.concatenate(blocks)
    if config.final_size:
        targets, negated = np.divmod(config.sketch, 2)
        encoding = np.bincount(targets, encoding * (1 - 2 * negated), config.final_size)
    return unit(encoding) if config.normalize else encoding


def improved_encoding(config, vectors, query=False):
    """Cross-polytope buckets: sums for a query; unit length for a document, filled at half of that."""
    tokens, blocks = _tokens(vectors), []
    if config.center is not None:
        damped = np.outer(tokens @ config.flatten, config.flatten)
        tokens = tokens - (damped if query else config.center)
    for planes, projection in zip(config.planes, config.projection, strict=True):
        along = np.stack([tokens @ planes.T, -tokens @ planes.T], axis=2).reshape(len(tokens), -1)
        assignments, values = along.argmax(axis=1), tokens @ projection.T
        for bucket in range(along.shape[1]):
            total = values[assignments == bucket].sum(axis=0)
            if query:
                blocks.append(total)
            else:
                blocks.append(
                    unit(total) if bucket in assignments else unit(values[along[:, bucket].argmax()]) / 2
                )
    return np.concatenate(blocks)


_ORDERS = {
    "$lt": operator.lt,
    "$lte": operator.le,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$prefix": str.startswith,
}


def matches(where, metadata):
    def holds(key, value):
        if key in ("$and", "$or"):
            return (all if key == "$and" else any)(matches(part, metadata) for part in value)
        if key == "$not":
            return not matches(value, metadata)
        return _passes(value if isinstance(value, dict) else {"$eq": value}, _lookup(metadata, key))

    return all(holds(key, value) for key, value in where.items())


_ABSENT = object()


def _lookup(metadata, key):
    """Every value that a key leads to, as it is spelt or else as a path."""

    def walk(value, steps):
        if not steps:
            return [value]
        if isinstance(value, dict):
            return walk(value.get(steps[0], _ABSENT), steps[1:])
        if not isinstance(value, list):
            return [_ABSENT]
        objects = [item for item in value if isinstance(item, dict)]
        if not steps[0].isdigit():
            return [found for item in objects for found in walk(item, steps)]
        chosen = value[int(steps[0]) :][:1] + [item[steps[0]] for item in objects if steps[0] in item]
        return [found for item in chosen for found in walk(item, steps[1:])]

    return [metadata[key]] if key in metadata else walk(metadata, key.split(".")) or [_ABSENT]


def _passes(tests, stored):
    def kind(value):
        return float if type(value) is int else type(value)

    def some(compare, operand):
        values = [None if value is _ABSENT else value for value in stored]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return any(kind(item) is kind(operand) and compare(item, operand) for item in items)

    def passes(name, operand):
        if name == "$not":
            return not _passes(operand, stored)
        if name == "$exists":
            return any(value is not _ABSENT for value in stored) == operand
        if name == "$all":
            return all(some(operator.eq, each) for each in operand)
        if name in _ORDERS:
            return some(_ORDERS[name], operand)
        listed = operand if name in ("$in", "$nin") else [operand]
        return any(some(operator.eq, each) for each in listed) == (name in ("$eq", "$in"))

    return all(passes(name, operand) for name, operand in tests.items())
