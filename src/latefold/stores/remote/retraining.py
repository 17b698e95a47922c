"""Retraining: encode every row into a new generation, then switch to it with one swap of the state.

Retraining is announced in the state before any row is read. A writer reads the state after it has written,
waits for any retraining, and writes again if the generation has changed. So no write is lost, without a lock.
"""

import secrets
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...codecs.token_codec import TokenCodec
from ...core.batches import batched
from ...core.tokens import TokenSets
from ...training.drift import retraining_is_due, sample_rows
from ...training.trained_state import Shape, TrainedState
from .driver import Driver, Unavailable
from .generation import Generation
from .rows import Label, first_key
from .state import SharedState, State, untypical

_SAMPLE_ROWS = 1024
_PAGE_ROWS = 256


def read_sample(generation: Generation) -> TokenSets | None:
    """The tokens of a random sample of rows, or None if there are no rows."""

    def read(keys: list[str]) -> TokenSets | None:
        pages = (generation.fetch(page, "record") for page in batched(keys, _PAGE_ROWS))
        records = [record for page in pages for (record,) in page.values()]
        return generation.decode(records) if records else None

    keys = sorted(generation.keys(None))
    if not (pilot := read(keys[:: len(keys) // 32 + 1])):  # to estimate the mean length
        return None
    return read([keys[row] for row in sample_rows(len(keys), pilot.lengths.mean(), pilot.dim, _SAMPLE_ROWS)])


def is_stale(trained: TrainedState, sample: TokenSets, trained_rows: int, rows: int) -> bool:
    assignments = np.zeros(len(sample), np.intp)
    return trained.tokens.can_grow(int(sample.lengths.sum())) or retraining_is_due(
        trained, sample, assignments, trained_rows, rows, 1
    )


def should_precede(state: State, arriving: int) -> bool:
    """Whether to retrain before this many rows are added, so that they are written and indexed only once."""
    return arriving >= 4 * max(state.fitted, state.reviewed, 32)


def check_size(driver: Driver, size: int) -> None:
    if size > driver.max_size:
        raise ValueError(
            f"this encoder makes {size:,} numbers, but {driver.location} can index {driver.max_size:,}: "
            "choose a smaller one"
        )


def retrain(driver: Driver, state: State, old: Generation | None, sample: TokenSets) -> TrainedState:
    repetitions, buckets, block = state.shape or driver.shape
    shape: Shape = repetitions, buckets, block
    if not state.shape:  # narrow tokens fill fewer buckets and numbers
        shape = repetitions, min(buckets, 8 * sample.dim), min(block, sample.dim)
    trained = old.trained if old else TrainedState(TokenCodec(sample.dim, state.token_bits))
    return trained.retrained(sample, "float", shape, most=1).grown(sample)


def rebuild(
    driver: Driver,
    state: State,
    old: Generation | None,
    trained: TrainedState,
    sample: TokenSets | None,
    threads: int | None,
    *,
    loading: bool,
) -> Generation | None:
    """Replace the current generation, `old`. Return the new one, or None if another writer got there first.

    `loading` means that the sample's rows are about to be added, so the ANN index is left until then.
    """
    shared, name = SharedState(driver), secrets.token_hex(4)

    def announce(now: State) -> State | None:
        return None if now.building or now.generation != state.generation else replace(now, building=name)

    try:
        if shared.change(announce).building != name:
            return None
        with shared.heartbeat(name):
            new = Generation.create(driver, name, trained, sample)
            copied, strata = _copy(old, new, threads) if old else (0, [])
            if rows := 0 if loading else copied:
                driver.compact(name, everything=False)
        outcome = {
            "dim": trained.tokens.dim,
            "shape": state.shape,
            "reviewed": rows,
            "changes": 0,
            "strata": strata,
        }
        shared.change_if_building(
            name, generation=name, building=None, fitted=rows or len(sample or ()), **outcome
        )
    except Unavailable:
        raise  # the next writer cancels this build
    except BaseException as error:
        with suppress(Unavailable):
            cancelled = shared.read().building != name
            shared.change_if_building(name, building=None)
            drop_unused(driver)
            if cancelled and isinstance(error, Exception):
                return None
        raise
    return new if drop_unused(driver).generation == name else None


def _copy(old: Generation, new: Generation, threads: int | None) -> tuple[int, list[int]]:
    """Encode the rows of `old` into `new`. Return their number, and the untypical strata that they are in.

    Records are copied as they are, since they never depend on the encoder.
    """
    count, present = 0, set()
    for run in batched(old.driver.scan(old.name, None, ["record", "label", "text"]), _PAGE_ROWS):
        labels = {key: fields[1] for key, fields in run if key == first_key(key)}
        others = old.fetch({first_key(key) for key, _ in run} - labels.keys(), "label")
        labels |= {key: label for key, (label,) in others.items()}
        if not (run := [row for row in run if first_key(row[0]) in labels]):
            continue
        rows, strata = new.folded(run, {key: Label.read(label) for key, label in labels.items()}, threads)
        new.driver.write(new.name, rows, [])
        count += len(rows)
        present.update(strata)
    return count, untypical(present)


def drop_unused(driver: Driver) -> State:
    """Drop generations that the state does not name. Listing them first spares one that is just begun."""
    found, state = driver.generations(), SharedState(driver).read()
    for name in set(found) - {state.generation, state.building}:
        driver.drop(name)
    return state
