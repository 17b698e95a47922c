import asyncio

import pytest
from integrations import offline  # noqa: F401
from langchain_core.documents import Document
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import create_retriever_tool

from latefold import Retriever
from latefold.compat.langchain import LatefoldRetriever

DOCUMENTS = [
    Document("Refunds reach your card within five days.", id="refund", metadata={"team": "billing"}),
    Document("The Pro plan includes single sign-on.", id="sso", metadata={"team": "sales", "score": 7}),
    Document("A cat sleeps for most of the day."),
]
QUESTION = "how do I get my money back?"


@pytest.fixture(scope="module")
def retriever():
    with Retriever() as texts:
        made = LatefoldRetriever(retriever=texts, k=1)
        made.add_documents(DOCUMENTS)
        yield made


def test_returns_langchains_documents_with_the_score(retriever):
    score = retriever.retriever.search(QUESTION)[0].score
    metadata = {"team": "billing", "latefold_score": pytest.approx(score)}
    [found] = retriever.invoke(QUESTION)
    assert (found.id, found.page_content, found.metadata) == ("refund", DOCUMENTS[0].page_content, metadata)


def test_options_reach_the_search_and_a_call_overrides_them(retriever):
    sales = LatefoldRetriever(retriever=retriever.retriever, search_kwargs={"where": {"team": "sales"}})
    assert [(each.id, each.metadata["score"]) for each in sales.invoke(QUESTION, verbose=False)] == [
        ("sso", 7)
    ]
    found = asyncio.run(sales.ainvoke("sign-on", k=2, hybrid=True))
    [hit] = retriever.retriever.search("sign-on", 2, hybrid=True, where={"team": "sales"})
    assert [each.metadata["latefold_score"] for each in found] == [hit.score]
    with pytest.raises(ValueError, match="where"):
        LatefoldRetriever(retriever=retriever.retriever, where={"team": "sales"})


def test_works_in_chains_batches_and_tools(retriever):
    context = retriever | (lambda found: found[0].page_content)
    chain = {"context": context, "question": RunnablePassthrough()} | PromptTemplate.from_template(
        "{context}"
    )
    prompts = chain.batch([QUESTION, "feline rest"])
    assert [prompt.text for prompt in prompts] == [DOCUMENTS[0].page_content, DOCUMENTS[2].page_content]
    tool = create_retriever_tool(retriever, "help", "Searches the help pages")
    assert tool.invoke({"query": QUESTION}) == DOCUMENTS[0].page_content


def test_adding_again_adds_nothing_and_bad_documents_change_nothing(retriever):
    ids = retriever.add_documents(DOCUMENTS * 2)
    assert ids[:3] == ids[3:] and set(ids) == set(retriever.retriever.index.ids())
    with pytest.raises(ValueError, match="position 1 has no page_content"):
        retriever.add_documents([Document("new"), Document(" ")])
    with pytest.raises(ValueError, match="'a' is given to two"):
        retriever.add_documents([Document("one", id="a"), Document("two", id="a")])
    assert len(retriever.retriever) == 3
