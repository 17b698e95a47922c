"""What a PyLate user does, run by test_pylate.py in PyLate's own environment."""

import numpy as np
from pylate import models, rank, retrieve

from latefold.compat.pylate import Latefold

TEXTS = {
    "sso": "The Pro plan includes single sign-on with SAML.",
    "refund": "Refunds reach your card within five days.",
    "cat": "A cat sleeps for most of the day.",
}
QUERIES = ["how do I get my money back?", "feline rest"]


def ids(results):
    return [[hit["id"] for hit in hits] for hits in results]


model = models.ColBERT("colbert-ir/colbertv2.0", device="cpu")
documents = model.encode(list(TEXTS.values()), is_query=False)
queries = model.encode(QUERIES, is_query=True)
index = Latefold(index_folder="indexes", index_name="help", override=True)
index = index.add_documents(documents_ids=list(TEXTS), documents_embeddings=documents, batch_size=2)
retriever = retrieve.ColBERT(index=index)

found = retriever.retrieve(queries_embeddings=queries, k=3)
assert [each[0] for each in ids(found)] == ["refund", "cat"]
for stored in [documents] * 2, index.get_documents_embeddings([list(TEXTS)] * 2):
    exact = rank.rerank([list(TEXTS)] * 2, queries, stored)
    assert ids(found) == ids(exact)
    scores = ([[hit["score"] for hit in hits] for hits in results] for results in (found, exact))
    np.testing.assert_allclose(*scores, atol=0.05)  # 32 products of 8-bit tokens

scanned_repetitions = model.encode(QUERIES[1], is_query=True, convert_to_tensor=True)
assert ids(retriever.retrieve(scanned_repetitions, k=1)) == [["cat"]]
assert ids(retriever.retrieve(queries, subset=["sso"])) == [["sso"], ["sso"]]
assert ids(retriever.retrieve(queries, subset=[["cat"], []])) == [["cat"], []]

index.remove_documents(["sso"]).update_documents(["refund", "cat"], [documents[2], documents[1]])
reopened = retrieve.ColBERT(index=Latefold("indexes", "help"))
assert ids(reopened.retrieve(queries)) == [["cat", "refund"], ["refund", "cat"]]
print("all held")
