"""nDCG@10 of MaxSim and of hybrid search, on one thread: `python -m benchmarks.hybrid [SOURCE...]`.

A source is a BEIR-layout folder with judgments. Each document is one passage, with its whole text.
A hybrid search takes quotation marks as a demand for the phrase, which these collections' authors did not
mean, so it is measured both with and without them.
"""

import argparse
import re
import time

import ir_measures

from latefold import Document, Index, Passage
from latefold.stores.local.keywords import Keywords

from .datasets import load, texts
from .measure import table


def report(source: str) -> str:
    data, (corpus, questions) = load(source), texts(source)
    index = Index(threads=1)
    documents = zip(data.ids, data.documents, strict=True)
    index.put(Document(id_, [Passage(vectors, corpus[id_])]) for id_, vectors in documents)
    ways = {
        "MaxSim": lambda vectors, _: index.search(vectors),
        "Hybrid": lambda vectors, text: index.search(vectors, text=text),
        "Hybrid, quotes removed": lambda vectors, text: index.search(
            vectors, text=re.sub('["“”„]', " ", text)
        ),
    }
    queries = {id_: (each, questions[id_]) for id_, each in zip(data.query_ids, data.queries, strict=True)}
    rows, measure = [], ir_measures.nDCG @ 10
    for name, search in ways.items():
        search(*queries[data.query_ids[0]])
        start = time.process_time()
        found = {id_: search(*query) for id_, query in queries.items()}
        milliseconds = 1000 * (time.process_time() - start) / len(queries)
        # By position, or the evaluator would put tied scores in an order of its own.
        run = {id_: {hit.id: -float(rank) for rank, hit in enumerate(hits)} for id_, hits in found.items()}
        ndcg = ir_measures.calc_aggregate([measure], data.qrels, run)[measure]
        rows.append([name, f"{ndcg:.4f}", f"{milliseconds:.2f}"])
    start = time.process_time()
    size = sum(array.nbytes for array in Keywords.arrays([corpus[id_] for id_ in data.ids]).values())
    cost = f"{size / index.info()['bytes']:.1%} of the index and {time.process_time() - start:.1f} s to index"
    title = f"{data.name}: {len(data.ids):,} documents, {len(queries)} queries"
    return table(title, ["Search", "nDCG@10", "CPU ms a query"], rows) + f"\nThe words take {cost}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["scifact", "selqa"], metavar="SOURCE")
    for source in parser.parse_args().sources:
        print(report(source), flush=True)


if __name__ == "__main__":
    main()
