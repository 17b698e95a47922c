"""Updating metadata: each row is written again, with the tokens and text that it had.

Every row holds its document's terms, and some databases can only replace a row whole. So its encoding, which
cannot be read back, is folded again from its tokens, as in a retraining.
"""

from collections.abc import Iterator

from ...core.updates import Update
from .driver import Found
from .generation import WRITE_ROWS, Generation, Selection
from .rows import Label, key_of
from .state import SharedState, untypical


def update_rows(
    generation: Generation, selection: Selection, update: Update, threads: int | None
) -> Iterator[str]:
    """Update the selected documents, and yield their ids. The caller keeps other writers waiting."""
    shared = SharedState(generation.driver)
    mark = shared.read().building
    steps: list[dict[str, int]] = [{}]  # each document's number of passages
    rows = 0
    for label in generation.select(selection):
        update.apply(label.id, label.metadata)  # so that one which cannot take it stops all
        if rows >= WRITE_ROWS:
            steps.append({})
            rows = 0
        steps[-1][label.id] = label.passages
        rows += label.passages
    for step in steps:
        labels, found = _read(generation, selection, step)
        for key, fields in found:
            if key in labels:
                update.apply(labels[key].id, labels[key].metadata)
                fields[1] = labels[key].stored()  # with the version that its other passages have
        if found:
            written, strata = generation.folded(found, labels, threads)
            if (state := shared.read()).building != mark:  # it was taken for dead, so others are writing
                return
            if not set(present := untypical(strata)) <= set(state.strata):
                shared.add_strata(generation.name, present)
            generation.driver.write(generation.name, written, [])
        yield from (label.id for label in labels.values())


def _read(
    generation: Generation, selection: Selection, passages: dict[str, int]
) -> tuple[dict[str, Label], list[Found]]:
    """The labels and rows of those documents that still match. A first passage comes after the others.

    An add that was under way when the update began may have changed them.
    """
    while True:
        keys = (key_of(id, passage) for id, count in passages.items() for passage in range(count))
        rows = generation.fetch(keys, "record", "label", "text")
        labels = selection.matching((key, rows[key][1:]) for key in map(key_of, passages) if key in rows)
        if all(label.passages <= passages[label.id] for label in labels.values()):
            break
        passages = {label.id: label.passages for label in labels.values()}
    return labels, [
        (key, rows[key])
        for label in labels.values()
        for key in reversed(label.keys())
        if key in rows and label.owns(key, rows[key][1])
    ]
