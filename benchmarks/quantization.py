"""What int8 costs the text model: `python -m benchmarks.quantization [INT8_SOURCE FLOAT_SOURCE]...`."""

import argparse

import ir_measures
import numpy as np

from .datasets import Collection, load
from .measure import table

PAIRS = ["cranfield:int8", "cranfield:float32", "scifact:int8", "scifact"]


def ndcg(data: Collection) -> float:
    """Of exact MaxSim, so that the index plays no part."""
    rows = zip(data.query_ids, data.exact_scores, strict=True)
    run = {query: {data.ids[i]: float(row[i]) for i in np.argsort(-row)[:10]} for query, row in rows}
    return ir_measures.calc_aggregate([ir_measures.nDCG @ 10], data.qrels, run).popitem()[1]


def cosine(ours: Collection, theirs: Collection) -> float:
    """The mean over the tokens of the documents that both cut alike."""
    pairs = (
        (tokens, theirs.documents[theirs.positions[id]])
        for id, tokens in zip(ours.ids, ours.documents, strict=True)
    )
    return np.concatenate(
        [(one * other).sum(axis=1) for one, other in pairs if len(one) == len(other)]
    ).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", metavar="SOURCE", default=PAIRS)
    collections = map(load, parser.parse_args().sources)
    rows = (
        [floats.name, f"{cosine(int8, floats):.4f}", f"{ndcg(int8):.4f}", f"{ndcg(floats):.4f}"]
        for int8, floats in zip(collections, collections, strict=True)
    )
    print(table("int8 against float32", ["Collection", "Mean cosine", "nDCG@10, int8", "float32"], rows))


if __name__ == "__main__":
    main()
