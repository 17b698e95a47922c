import asyncio

import pytest
from integrations import LONG, Sentences, offline  # noqa: F401
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import FilterOperator, MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from latefold import Retriever
from latefold.compat.llama_index import LatefoldRerank, LatefoldRetriever

METADATA = {
    "refund": {"team": "billing", "year": 2020, "tags": ["money", "cards"]},
    "sso": {"team": "sales", "year": 2024, "tags": ["money"]},
    "long": {},
}
TESTS = {
    "==": ("team", "sales"),
    "!=": ("team", "sales"),
    "<": ("year", 2024),
    "<=": ("year", 2020),
    ">": ("year", 2020),
    ">=": ("year", 2024),
    "in": ("team", ["sales", "legal"]),
    "nin": ("team", ["sales", "legal"]),
    "any": ("tags", ["cards", "cash"]),
    "all": ("tags", ["cards", "money"]),
    "contains": ("tags", "cards"),
}


@pytest.fixture(scope="module")
def texts():
    with Retriever(model=Sentences()) as texts:
        texts.add(
            list(METADATA), ["refunds take days", "plans include sign-on", LONG], metadata=METADATA.values()
        )
        yield texts


def one(operator):
    key, value = TESTS.get(operator, ("team", "sales"))
    return MetadataFilter(key=key, value=value, operator=operator)


def found(texts, *filters, condition="and", **options):
    filters = MetadataFilters(filters=list(filters), condition=condition)
    nodes = LatefoldRetriever(texts, filters=filters, **options).retrieve("refunds")
    return {each.node.ref_doc_id for each in nodes}


@pytest.mark.parametrize(
    "options", [{}, {"per_document": 2}, {"context": 1}, {"hybrid": True}, {"min_score": 0.9}], ids=str
)
def test_nodes_are_latefolds_hits(texts, options):
    hits = texts.search("otters", 2, **options)
    expected = [(hit.id, hit.context or hit.text, hit.metadata, hit.score) for hit in hits]
    retriever = LatefoldRetriever(texts, similarity_top_k=2, **options)
    for nodes in (retriever.retrieve("otters"), asyncio.run(retriever.aretrieve("otters"))):
        assert (
            hits
            and [(each.node.ref_doc_id, each.text, each.metadata, each.score) for each in nodes] == expected
        )


@pytest.mark.parametrize("condition", ["and", "or", "not", None])
@pytest.mark.parametrize("operators", [*zip(TESTS), ("==", "<"), ("!=", "any")], ids=str)
def test_filters_match_what_llama_indexs_own_do(texts, operators, condition):
    filters = list(map(one, operators))
    matches = build_metadata_filter_fn(METADATA.get, MetadataFilters(filters=filters, condition=condition))
    assert found(texts, *filters, condition=condition) == set(filter(matches, METADATA))


def test_filters_nest_and_never_lift_where(texts):
    either = MetadataFilters(filters=[one("=="), one("<")], condition="or")
    assert found(texts, either, one("!=")) == {"refund"}
    assert found(texts, either, where={"team": "sales"}) == found(texts, where={"team": "sales"}) == {"sso"}
    assert found(texts, one("=="), subset=["refund"]) == found(texts, condition="or") == set()
    retriever = LatefoldRetriever(texts, where={"team": {"$nin": iter(["billing", None])}})
    assert [[each.node_id for each in retriever.retrieve("refunds")] for _ in range(2)] == [["sso#0"]] * 2


@pytest.mark.parametrize("operator", [each.value for each in FilterOperator if each not in TESTS])
def test_other_operators_are_refused(texts, operator):
    with pytest.raises(ValueError, match=f"on 'team' uses '{operator}', which latefold does not have"):
        found(texts, one(operator))


def test_misplaced_options_are_refused(texts):
    with pytest.raises(ValueError, match="on 'team' has no value"):
        found(texts, MetadataFilter(key="team", value=None))
    with pytest.raises(ValueError, match="give MetadataFilters"):
        LatefoldRetriever(texts, filters={"team": "sales"}).retrieve("refunds")
    with pytest.raises(TypeError, match="doc_ids"):
        found(texts, doc_ids=["sso"])
    with pytest.raises(ValueError, match="similarity_top_k"):
        LatefoldRetriever(texts, k=1)
    with pytest.raises(ValueError, match="top_k"):
        LatefoldRerank(retriever=texts, top_k=1)


def test_reranks_another_retrievers_nodes():
    given = [
        TextNode(text=""),
        TextNode(text="plans"),
        TextNode(text=LONG),
        TextNode(text="days", metadata={"a": "dive"}),
    ]
    nodes, empty = [NodeWithScore(node=node, score=7) for node in given], Retriever(model=Sentences())
    ranked = LatefoldRerank(retriever=empty).postprocess_nodes(nodes, query_str="otters dive")
    assert [each.node for each in ranked] == [given[position] for position in (2, 3, 1, 0)]
    assert (ranked[0].score, ranked[-1].score) == (pytest.approx(2), None)
    assert {each.score for each in nodes} == {7}
    best = LatefoldRerank(retriever=empty, top_n=2)
    assert asyncio.run(best.apostprocess_nodes(nodes, query_str="otters dive")) == ranked[:2]
    assert best.postprocess_nodes([], query_str="otters") == []
    with pytest.raises(ValueError, match="needs the query"):
        best.postprocess_nodes(nodes)


def test_both_work_in_a_query_engine(texts):
    engine = RetrieverQueryEngine.from_args(
        LatefoldRetriever(texts),
        llm=MockLLM(),
        node_postprocessors=[LatefoldRerank(retriever=texts, top_n=1)],
    )
    for response in (engine.query("refunds"), asyncio.run(engine.aquery("refunds"))):
        assert [each.node.ref_doc_id for each in response.source_nodes] == ["refund"]
        assert "refunds take days" in str(response) and "sign-on" not in str(
            response
        )  # MockLLM echoes its prompt
