"""An index's settings and its current generation: the single commit point, changed by compare-and-swap."""

import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...core.errors import DamagedIndexError, damage_in
from ...training.strata import TYPICAL_STRATUM
from ..protocol import Sources, check_settings, check_sources
from .driver import Driver, Unavailable

FORMAT = 2
_NAME = re.compile(r"\w+", re.ASCII)  # a generation's name becomes part of a table's name
HEARTBEAT_TIMEOUT = 20.0  # seconds without a heartbeat, after which a retraining is cancelled


@dataclass(frozen=True)
class State:
    token_bits: int
    dim: int | None = None
    model: dict[str, Any] | None = None
    shape: list[int] | None = None  # the encoder's shape, if the user chose it
    generation: str | None = None
    building: str | None = None  # the generation that a retraining is filling, or an exclusive write's mark
    beat: int = 0  # changes when an exclusive write begins, and for as long as either is alive
    fitted: int = 0  # rows at the last training
    reviewed: int = 0  # rows at the last review (see `training/drift.py`)
    changes: int = 0  # rows changed since then, by writers that have closed
    strata: list[int] = field(default_factory=list)  # the untypical ones that the generation's rows may be in
    sources: Sources = field(default_factory=dict)
    has_text: bool | None = None  # whether text was ever added. Format 1 does not say
    format: int = FORMAT


def untypical(strata: Iterable[int]) -> list[int]:
    return sorted(set(map(int, strata)) - {TYPICAL_STRATUM})


def _checked(state: State) -> State:
    counts = state.beat, state.fitted, state.reviewed, state.changes, state.format, *state.strata
    check_settings(state.token_bits, state.dim, state.model, state.shape, *counts)
    check_sources(state.sources)
    if not all(name is None or _NAME.fullmatch(name) for name in (state.generation, state.building)):
        raise ValueError("it names a table that latefold did not make")
    if not isinstance(state.has_text, bool | None):
        raise ValueError("its has_text is neither true nor false")
    if state.generation and not state.dim:
        raise ValueError("its width is missing")
    return state


class SharedState:
    """The state as the database holds it for all processes."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def create(self, state: State) -> None:
        """Store the first state, unless another writer has already done so."""
        self._driver.swap(0, json.dumps(asdict(state)))

    def _revision(self) -> tuple[int, State]:
        if (found := self._driver.state()) is None:
            raise FileNotFoundError(f"there is no index at {self._driver.location}")
        with damage_in(f"the state of {self._driver.location}"):
            fields = json.loads(found[1])
            if fields["format"] > FORMAT:
                raise DamagedIndexError(f"{self._driver.location} is from a newer latefold: upgrade latefold")
            return found[0], _checked(State(**fields))

    def read(self) -> State:
        return self._revision()[1]

    def change(self, edit: Callable[[State], State | None]) -> State:
        """Apply `edit` to the latest state, unless it gives None, and return what then holds."""
        while True:
            revision, state = self._revision()
            edited = edit(state)
            if edited is None or self._driver.swap(revision, json.dumps(asdict(edited) | {"format": FORMAT})):
                return edited or state

    def change_if_building(self, name: str, **fields: Any) -> State:
        """Set these fields, but only if generation `name` is still being built."""
        return self.change(lambda now: replace(now, **fields) if now.building == name else None)

    def add_strata(self, generation: str, strata: list[int]) -> None:
        """Call this before writing rows of these strata, so that no search overlooks them."""

        def edit(now: State) -> State | None:
            return (
                replace(now, strata=untypical(now.strata + strata)) if now.generation == generation else None
            )

        self.change(edit)

    def wait_until_idle(self) -> State:
        """Wait until no retraining or exclusive write is under way, and cancel one that has gone silent."""
        seen, since = None, 0.0
        while (state := self.read()).building:
            if (state.building, state.beat) != seen:
                seen, since = (state.building, state.beat), time.monotonic()
            elif time.monotonic() - since > HEARTBEAT_TIMEOUT:
                self.change_if_building(state.building, building=None)
            time.sleep(0.05)
        return state

    def exclusively(self, generation: str, write: Callable[[], object]) -> bool:
        """Run `write` while other writers wait, as they do for a retraining. Those under way write again.

        Return False if it must be tried again, because another came first or it was cancelled.
        """
        name = secrets.token_hex(8)

        def announce(now: State) -> State | None:
            is_free = not now.building and now.generation == generation
            return replace(now, building=name, beat=now.beat + 1) if is_free else None

        try:
            if self.change(announce).building != name:
                return False
            with self.heartbeat(name):
                write()
            return self.read().building == name
        finally:
            with suppress(Unavailable):  # then the next writer cancels it
                self.change_if_building(name, building=None)

    @contextmanager
    def heartbeat(self, name: str) -> Iterator[None]:
        """Show waiting writers that this build is alive."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_TIMEOUT / 4):
                with suppress(Unavailable):
                    self.change_if_building(name, beat=time.time_ns())

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
