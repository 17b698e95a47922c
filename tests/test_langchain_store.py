"""The LangChain vector store, and what both retrievers promise about filters."""

import asyncio

import pytest
from integrations import LONG, Sentences, offline  # noqa: F401
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.indexing import InMemoryRecordManager, aindex, index
from langchain_core.runnables import ConfigurableField
from langchain_tests.integration_tests import RetrieversIntegrationTests, VectorStoreIntegrationTests

import latefold
from latefold import Retriever
from latefold.compat.langchain import LatefoldRetriever, LatefoldVectorStore

SALES, BILLING = {"team": "sales"}, {"team": "billing"}


def filled():
    texts = ["refunds take days", "plans include sign-on", LONG]
    return LatefoldVectorStore.from_texts(
        texts,
        None,
        [BILLING, SALES, {}],
        ids=["refund", "sso", "long"],
        retriever=Retriever(model=Sentences()),
    )


def ids(documents):
    return [document.id for document in documents]


@pytest.fixture
def store():
    return filled()


@pytest.fixture(scope="module", params=["as_retriever", "LatefoldRetriever"])
def make(request):
    store = filled()
    if request.param == "as_retriever":
        return store.as_retriever
    return lambda **fields: LatefoldRetriever(retriever=store.retriever, **fields)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestStandardVectorStore(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        with Retriever(tmp_path, model=Sentences()) as retriever:
            yield LatefoldVectorStore(retriever)


@pytest.mark.anyio
class TestStandardRetriever(RetrieversIntegrationTests):
    retriever_constructor = LatefoldRetriever
    retriever_query_example = "otters"

    @property
    def retriever_constructor_params(self):
        return {"retriever": filled().retriever}


@pytest.mark.parametrize("cleanup", ["incremental", "full", "scoped_full"])
@pytest.mark.parametrize("run", [index, lambda *given, **named: asyncio.run(aindex(*given, **named))])
def test_indexing_adds_skips_and_cleans_up(run, cleanup):
    store, records = LatefoldVectorStore(Retriever(model=Sentences())), InMemoryRecordManager("test")

    def sync(**texts):
        documents = [Document(text, metadata={"source": source}) for source, text in texts.items()]
        done = run(documents, records, store, cleanup=cleanup, source_id_key="source", key_encoder="sha256")
        return done["num_added"], done["num_skipped"], done["num_deleted"]

    assert sync(a="old words", b=LONG) == (2, 0, 0)
    assert sync(a="new words", b=LONG) == (1, 1, 1)
    assert sync(a="new words") == (0, 1, cleanup == "full")
    kept = {each.page_content for each in store.get_by_ids(records.list_keys())}
    assert kept == ({"new words"} if cleanup == "full" else {"new words", LONG})
    assert len(store.retriever) == len(kept)


@pytest.mark.parametrize(
    "options",
    [{}, {"per_document": 2}, {"context": 1}, {"hybrid": True}, {"offset": 2}, {"min_score": 0.9}],
    ids=str,
)
def test_a_search_is_latefolds_own(store, options):
    hits = store.retriever.search("otters", 2, **options)
    expected = [
        (Document(hit.context or hit.text, id=hit.id, metadata=hit.metadata), hit.score) for hit in hits
    ]
    assert hits and store.similarity_search_with_score("otters", 2, **options) == expected
    assert asyncio.run(store.asimilarity_search_with_score("otters", 2, **options)) == expected
    assert store.as_retriever(search_kwargs=options).invoke("otters", k=2) == [each for each, _ in expected]


def test_a_passage_brings_its_headings(store):
    passage = latefold.Passage(Sentences().queries(["tides"])[0], "tides", headings=("Sea", "Moon"))
    store.retriever.index.put([latefold.Document("sea", [passage])])
    assert store.similarity_search("tides", 1)[0].metadata == {"latefold_headings": ["Sea", "Moon"]}


def test_relevance_is_the_share_of_a_perfect_match(store):
    for query, share in [("refunds take", 1), ("refunds take otters float", 0.5)]:
        scored = store.similarity_search_with_relevance_scores(query, filter=BILLING)
        assert scored == asyncio.run(store.asimilarity_search_with_relevance_scores(query, filter=BILLING))
        assert [score for _, score in scored] == [pytest.approx(share, abs=0.1)]
    tides = Sentences().vector("tides")
    store.retriever.index.add(["above", "below"], [[2 * tides], [-tides]])
    clipped = store.similarity_search_with_relevance_scores("tides", subset=["above", "below"])
    assert [score for _, score in clipped] == [1, 0]
    strict = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.9}
    )
    assert (
        ids(strict.invoke("refunds take")) == ids(asyncio.run(strict.ainvoke("refunds take"))) == ["refund"]
    )


def test_gets_whole_documents_and_deletes_only_what_is_named(store):
    assert store.get_by_ids(["long", "none", "long"]) == [Document(LONG, id="long")]
    for nothing in ({}, {"filter": {}}, {"filter": None}):
        with pytest.raises(ValueError, match="nothing says what to delete"):
            store.delete(**nothing)
    with pytest.raises(TypeError, match="filters"):
        store.delete(["sso"], filters=BILLING)
    assert (
        store.delete([])
        and store.delete(["sso"], filter=BILLING)
        and store.delete(filter=SALES, where=BILLING)
    )
    assert len(store.retriever) == 3
    assert asyncio.run(store.adelete(filter=SALES))
    assert sorted(store.retriever.index.ids()) == ["long", "refund"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda store: store.add_texts(["a", "b"], ids=["1"]),
            "ids must be a list with one item for each of the 2",
        ),
        (lambda store: asyncio.run(store.aadd_texts(["a", "b"], ids=["1"])), "ids must be a list"),
        (lambda store: store.add_texts(["a", "b"], ids="12"), "ids must be a list"),
        (lambda store: store.add_texts(["a", "b"], [{}]), "metadatas must be a list"),
        (lambda store: store.add_texts("ab"), "single string"),
        (lambda store: store.add_texts(["a", "b"], ids=["1", 0]), "ids are strings"),
        (lambda store: store.from_texts(["a"], DeterministicFakeEmbedding(size=4)), "pass None"),
        (lambda store: LatefoldVectorStore("folder"), "must be a latefold.Retriever"),
        (lambda store: store.as_retriever(search_type="mmr"), "mmr not allowed"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(store, call, message):
    with pytest.raises(ValueError, match=message):
        call(store)
    assert len(store.retriever) == 3


@pytest.mark.parametrize(
    ("fixed", "given", "expected"),
    [
        ({"where": SALES}, {"where": BILLING}, []),
        ({"filter": SALES}, {"filter": BILLING}, []),
        ({"filter": SALES}, {"where": BILLING}, []),
        ({"where": SALES}, {"filter": BILLING}, []),
        ({}, {"where": SALES, "filter": BILLING}, []),
        ({"where": SALES}, {"where": {"team": {"$ne": None}}}, ["sso"]),
        ({"filter": SALES}, {"where": None, "filter": None}, ["sso"]),
        ({"where": SALES}, {"where": {}}, ["sso"]),
        ({"filter": SALES}, {"k": 3}, ["sso"]),
        ({"where": None}, {"where": BILLING}, ["refund"]),
        ({"where": SALES}, {"subset": ["refund"]}, []),
        ({"subset": ["sso"]}, {"subset": ["refund", "sso"]}, ["sso"]),
        ({"subset": ["sso"]}, {"subset": None}, ["sso"]),
        ({"subset": []}, {"subset": ["sso"]}, []),
    ],
)
def test_one_filter_never_lifts_another(make, fixed, given, expected):
    tenant = make(search_kwargs=fixed)
    configurable = tenant.configurable_fields(search_kwargs=ConfigurableField("search"))
    for found in (
        tenant.invoke("refunds", **given),
        asyncio.run(tenant.ainvoke("refunds", **given)),
        tenant.batch(["refunds"], **given)[0],
        tenant.bind(**given).invoke("refunds"),
        make().bind(**fixed).bind(**given).invoke("refunds"),
        make().bind(**fixed).with_config(tags=["a"]).invoke("refunds", **given),
        configurable.invoke("refunds", {"configurable": {"search": given}}),
    ):
        assert ids(found) == expected


def test_a_misplaced_filter_is_refused(make):
    with pytest.raises(ValueError, match="filter"):
        make(filter=SALES)
    with pytest.raises(TypeError, match="filters"):
        make().invoke("refunds", filters=SALES)


def test_iterators_in_a_filter_hold_for_every_search(make):
    def options():
        return {
            "filter": {"$and": [{"team": {"$nin": iter(["billing"])}}]},
            "subset": iter(["sso", "refund"]),
        }

    for tenant in (make(search_kwargs=options()), make().bind(**options())):
        assert [ids(tenant.invoke("refunds")) for _ in range(2)] == [["sso"], ["sso"]]
