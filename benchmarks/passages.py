"""How often a search returns the passage that holds the answer: `python -m benchmarks.passages FOLDER`.

The questions in passages.tsv are on the Debian FAQ 11.1. A language model wrote them, and picked each
answer's words. FOLDER is usr/share/doc/debian/FAQ in the package debian-faq. To measure another version of
latefold, put it first on PYTHONPATH.
"""

import argparse
import csv
from pathlib import Path

from latefold import Document, Hit, Index, Passage, Retriever, readers

from .measure import table


def holds(text: str | None, answer: str) -> bool:
    return " ".join(answer.split()) in " ".join((text or "").split())


def with_headings(retriever: Retriever) -> Index:
    """The same passages, each encoded after the headings that it does not have in its own text."""
    model, index = retriever.load_model(), Index()
    for document in retriever.index.get_many(retriever.index.ids()):
        passages = []
        for vectors, text, _, headings in document.passages:
            if path := [each for each in headings if not holds(text, each)]:
                whole = f"{' > '.join(path)}\n\n{text}"
                [vectors] = model.documents([whole])  # a full passage loses its last few tokens
            passages.append(Passage(vectors, text))
        index.put([Document(document.id, passages)])
    return index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--headings", action="store_true", help="also encode each passage with its headings")
    arguments = parser.parse_args()
    with Path(__file__).with_suffix(".tsv").open() as file:
        _, *questions = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    ids, texts, _ = zip(
        *(record for path in sorted(arguments.folder.glob("*.en.html")) for record in readers.read(path)),
        strict=True,
    )
    if missing := [answer for _, answer in questions if not any(holds(text, answer) for text in texts)]:
        parser.error(f"no document in {arguments.folder} holds {missing}")
    retriever = Retriever(threads=1)
    retriever.add(ids, texts)
    queries = retriever.load_model().queries([question for question, _ in questions])
    indexes = {"Passages": retriever.index}
    if arguments.headings:
        indexes["Passages with their headings"] = with_headings(retriever)

    def answered(results: list[list[Hit]]) -> int:
        pairs = zip(results, questions, strict=True)
        return sum(any(holds(hit.text, answer) for hit in hits) for hits, (_, answer) in pairs)

    searches = {"Top hit": {"k": 1}, "Top 3": {"k": 3}, "Top 3, per_document=3": {"k": 3, "per_document": 3}}
    rows = [
        [name, *(answered(index.search_many(queries, recall=1.0, **each)) for each in searches.values())]
        for name, index in indexes.items()
    ]
    passages = [each for id in ids for each in retriever.get(id).passages]
    size = f"{len(passages)} passages, {sum(len(each.vectors) for each in passages):,} vectors"
    print(table(f"Answers found for {len(questions)} questions: {size}", ["Encoded", *searches], rows))


if __name__ == "__main__":
    main()
