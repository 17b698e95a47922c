"""Several passages, groups, context and pages, on every store, against a ranking of all passages."""

from collections import Counter

import numpy as np
import oracle
import pytest

from latefold import Document, Index, Passage

SETS, QUERIES = oracle.topical(1, 240), oracle.topical(2, 3, tokens=8)


def document(number):
    passages = [
        Passage(SETS[4 * number + n], f"{number}.{n} ", headings=("Guide", f"Step {n}")[: n % 3])
        for n in range(4)
    ]
    metadata = (
        {"source": f"file{number % 5}"} if number < 56 else {"source": ["file0", "x"]} if number == 56 else {}
    )
    return Document(str(number), passages, metadata)


@pytest.fixture(scope="module")
def index(module_location):
    with Index(module_location, token_bits=32) as index:
        index.put(map(document, range(60)))
        yield index


def expected(query, most, key=None, numbers=range(60)):
    scores, counts, hits = oracle.maxsim(query, SETS), Counter(), []
    for row in np.argsort(-scores):
        value = document(row // 4).metadata.get(key, row // 4)
        groups = value if isinstance(value, list) else [value]
        if row // 4 in numbers and all(counts[group] < most for group in groups):
            counts.update(groups)
            hits.append((str(row // 4), row % 4))
    return hits


def places(hits):
    return [(hit.id, hit.passage) for hit in hits]


@pytest.mark.parametrize(("most", "key"), [(3, None), (1, "source"), (2, "source")])
def test_passages_and_groups(index, most, key):
    found = index.search_many(QUERIES, 12, recall=1.0, per_document=most, group_by=key)
    for query, hits in zip(QUERIES, found, strict=True):
        assert places(hits) == expected(query, most, key)[:12]
        for hit in hits:
            passage = document(int(hit.id)).passages[hit.passage]
            assert (hit.text, hit.headings) == (passage.text, passage.headings)
            assert hit.score == pytest.approx(oracle.maxsim(query, [passage.vectors])[0], abs=1e-4)


def test_groups_keep_the_filter(index):
    hits = index.search(
        QUERIES[0], 9, recall=1.0, group_by="source", where={"source": {"$in": ["file1", "file2"]}}
    )
    assert places(hits) == expected(QUERIES[0], 1, "source", [n for n in range(56) if n % 5 in (1, 2)])


def test_context_and_min_score(index):
    hits = index.search(QUERIES[0], 10, context=1)
    for hit in hits:
        assert hit.context == "".join(f"{hit.id}.{n} " for n in range(4) if abs(n - hit.passage) <= 1)
    assert places(index.search(QUERIES[0], 10, min_score=hits[3].score)) == places(hits[:4])
    assert index.search(QUERIES[0], 1)[0].context is None
    assert index.get("7").passages[2].headings == ("Guide", "Step 2")


def test_pages_of_passages_cover_them_all_once(index):
    pages = [index.search(QUERIES[0], 50, offset=at, per_document=2) for at in range(0, 200, 50)]
    assert sorted(places(sum(pages, []))) == sorted(expected(QUERIES[0], 2))  # noqa: RUF017


def test_pages_of_an_approximate_search_repeat_and_skip_nothing():
    documents, index, differs = oracle.topical(3, 4000), Index(), False
    index.add(oracle.names(len(documents)), documents)
    for query in oracle.topical(4, 20, tokens=8):
        pages = [
            [hit.id for hit in index.search(query, 10, offset=at, recall=0.8)] for at in range(0, 40, 10)
        ]
        deep = [hit.id for hit in index.search(query, 20, recall=0.8)]
        assert len({id for page in pages for id in page}) == 40 and set(deep[:10]) <= {*pages[0], *pages[1]}
        differs |= set(deep[:10]) != set(pages[0])
    assert differs  # so slicing a deeper search would have gone wrong


@pytest.mark.parametrize(
    "option",
    [
        {"per_document": 0},
        {"group_by": 3},
        {"context": -1},
        {"context": 101},
        {"offset": 1.5},
        {"min_score": np.nan},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Index().search(QUERIES[0], **option)
