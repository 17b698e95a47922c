"""An index's settings and its current generation: the single commit point, changed by compare-and-swap."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...core.errors import DamagedIndexError, damage_in
from ...training.strata import TYPICAL_STRATUM
from ..protocol import check_settings
from .driver import Driver, Unavailable

FORMAT = 2
_NAME = re.compile(r"\w+", re.ASCII)  # a generation's, which becomes part of a table's
PATIENCE = 20.0  # seconds without a heartbeat, after which a refit is taken for dead and called off


@dataclass(frozen=True)
class State:
    token_bits: int
    dim: int | None = None
    model: dict[str, Any] | None = None
    shape: list[int] | None = None  # the user's choice
    generation: str | None = None
    building: str | None = None  # the generation that a refit is filling
    beat: int = 0
    fitted: int = 0  # rows at the last fit
    reviewed: int = 0  # rows at the last review
    changes: int = 0  # since then, by writers that have closed
    strata: list[int] = field(default_factory=list)  # the untypical ones that the generation's rows may be in
    format: int = FORMAT


def untypical(strata: Iterable[int]) -> list[int]:
    return sorted(set(map(int, strata)) - {TYPICAL_STRATUM})


def _checked(state: State) -> State:
    counts = state.beat, state.fitted, state.reviewed, state.changes, state.format, *state.strata
    check_settings(state.token_bits, state.dim, state.model, state.shape, *counts)
    if not all(name is None or _NAME.fullmatch(name) for name in (state.generation, state.building)):
        raise ValueError("it names a table that latefold did not make")
    if state.generation and not state.dim:
        raise ValueError("its width is missing")
    return state


class Ledger:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def create(self, state: State) -> None:
        """Unless another writer just has."""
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

    def change_build(self, name: str, **fields: Any) -> State:
        """Change nothing unless this generation is still the one being built."""
        return self.change(lambda now: replace(now, **fields) if now.building == name else None)

    def note_strata(self, generation: str, strata: list[int]) -> None:
        """To be called before rows of these strata are written, so that no search can overlook them."""

        def edit(now: State) -> State | None:
            return (
                replace(now, strata=untypical(now.strata + strata)) if now.generation == generation else None
            )

        self.change(edit)

    def settled(self) -> State:
        """The state once no refit is under way. Calling off a live one wastes its work, but loses nothing."""
        seen, since = None, 0.0
        while (state := self.read()).building:
            if (state.building, state.beat) != seen:
                seen, since = (state.building, state.beat), time.monotonic()
            elif time.monotonic() - since > PATIENCE:
                self.change_build(state.building, building=None)
            time.sleep(0.05)
        return state

    @contextmanager
    def beating(self, name: str) -> Iterator[None]:
        """Show waiting writers that this build is alive."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(PATIENCE / 4):
                with suppress(Unavailable):
                    self.change_build(name, beat=time.time_ns())

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
