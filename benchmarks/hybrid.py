"""nDCG@10 of MaxSim and of hybrid search, on one thread: `python -m benchmarks.hybrid [SOURCE...]`.

The index is in memory, or at each `--store`: an empty folder, a database's URL, or `postgresql` for a private
server. CPU time is this process's alone, so for a server read the elapsed time.

A source is a BEIR-layout folder with judgments. Each document is one passage, with its whole text.
A hybrid search takes quotation marks as a demand for the phrase, which these collections' authors did not
mean, so it is measured both with and without them.
"""

import argparse
import re
import time
from contextlib import ExitStack
from itertools import product

import ir_measures

from latefold import Document, Index, Passage
from latefold.stores import shown
from latefold.stores.local.keywords import Keywords

from .datasets import load, texts
from .measure import table
from .postgres import temporary_server


def report(source: str, index: Index, store: str) -> str:
    data, (corpus, questions) = load(source), texts(source)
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
        starts = time.process_time(), time.perf_counter()
        found = {id_: search(*query) for id_, query in queries.items()}
        seconds = time.process_time() - starts[0], time.perf_counter() - starts[1]
        # By position, or the evaluator would put tied scores in an order of its own.
        run = {id_: {hit.id: -float(rank) for rank, hit in enumerate(hits)} for id_, hits in found.items()}
        ndcg = ir_measures.calc_aggregate([measure], data.qrels, run)[measure]
        rows.append([name, f"{ndcg:.4f}", *(f"{1000 * each / len(queries):.2f}" for each in seconds)])
    title = f"{data.name} in {store}: {len(data.ids):,} documents, {len(queries)} queries"
    result = table(title, ["Search", "nDCG@10", "CPU ms a query", "Elapsed ms a query"], rows)
    if "://" in store:
        return result
    start = time.process_time()
    size = sum(array.nbytes for array in Keywords.arrays([corpus[id_] for id_ in data.ids]).values())
    cost = f"{size / index.info()['bytes']:.1%} of the index and {time.process_time() - start:.1f} s to index"
    return f"{result}\nThe words take {cost}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["scifact", "selqa"], metavar="SOURCE")
    parser.add_argument("--store", action="append", help="where to keep the index; it is emptied afterwards")
    arguments = parser.parse_args()
    for store, source in product(arguments.store or [None], arguments.sources):
        with ExitStack() as stack:
            location = stack.enter_context(temporary_server()).url if store == "postgresql" else store
            index = stack.enter_context(Index(location, threads=1))
            if len(index):
                parser.error(f"{shown(location)} holds documents: name an empty index")
            print(report(source, index, shown(location) if location else "memory"), flush=True)
            index.delete(index.ids())


if __name__ == "__main__":
    main()
