"""Refitting: fold every row into a new generation, then switch to it with one swap of the state.

A refit announces itself before it reads a row. A writer looks at the state after it has written, waits for
any refit that it sees, and writes again if the generation has changed. So no write is lost, without a lock.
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
from .driver import Driver, Row, Unavailable
from .generation import Generation
from .rows import Label, first_key, row_terms, with_stratum
from .state import Ledger, State, untypical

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


def is_stale(trained: TrainedState, sample: TokenSets, fitted: int, rows: int) -> bool:
    assignments = np.zeros(len(sample), np.intp)
    return trained.tokens.can_grow(int(sample.lengths.sum())) or retraining_is_due(
        trained, sample, assignments, fitted, rows, 1
    )


def is_dwarfed(state: State, arriving: int) -> bool:
    """Whether to refit before so many rows are written, which then need no copying or indexing one by one."""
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
    """Replace `old`, which is `state`'s generation, unless another writer gets there first.

    With `loading`, the sample is about to be written, so indexing and counting rows wait for that.
    """
    ledger, name = Ledger(driver), secrets.token_hex(4)

    def announce(now: State) -> State | None:
        return None if now.building or now.generation != state.generation else replace(now, building=name)

    try:
        if ledger.change(announce).building != name:
            return None
        with ledger.beating(name):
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
        ledger.change_build(name, generation=name, building=None, fitted=rows or len(sample or ()), **outcome)
    except Unavailable:
        raise  # the next writer calls this build off
    except BaseException as error:
        with suppress(Unavailable):
            called_off = ledger.read().building != name
            ledger.change_build(name, building=None)
            sweep(driver)
            if called_off and isinstance(error, Exception):
                return None
        raise
    return new if sweep(driver).generation == name else None


def _copy(old: Generation, new: Generation, threads: int | None) -> tuple[int, list[int]]:
    """Returns the number of rows, and their untypical strata.

    Records are copied as they are, since they never depend on the encoder.
    """
    count, present = 0, set()
    for run in batched(old.driver.scan(old.name, None, ["record", "label", "text"]), _PAGE_ROWS):
        labels = {key: fields[1] for key, fields in run if key == first_key(key)}
        others = old.fetch({first_key(key) for key, _ in run} - labels.keys(), "label")
        labels |= {key: label for key, (label,) in others.items()}
        terms = {key: row_terms(Label.read(label)) for key, label in labels.items()}
        run = [row for row in run if first_key(row[0]) in terms]
        if not run:
            continue
        sets = old.decode([fields[0] for _, fields in run])
        vectors, strata = new.vectors(sets, threads), new.trained.profile(sets).strata.tolist()
        rows = [
            Row(key, with_stratum(terms[first_key(key)][key not in terms], stratum), vector, *fields)
            for (key, fields), vector, stratum in zip(run, vectors, strata, strict=True)
        ]
        new.driver.write(new.name, rows, [])
        count += len(rows)
        present.update(strata)
    return count, untypical(present)


def sweep(driver: Driver) -> State:
    """Drop the generations that are no longer named. Each was named before it was made, so list first."""
    found, state = driver.generations(), Ledger(driver).read()
    for name in set(found) - {state.generation, state.building}:
        driver.drop(name)
    return state
