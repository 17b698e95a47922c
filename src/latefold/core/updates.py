"""An update of metadata. Its keys mean what they mean in a filter."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from .batches import metadata_json
from .documents import Metadata
from .filters import exists, is_position
from .metadata import MAX_METADATA_DEPTH, plain

_UNSET = object()


class Update:
    """Keys to set and keys to remove. Applying it twice gives what applying it once does."""

    def __init__(self, values: Mapping[str, Any] | None, removed: Iterable[str] | None) -> None:
        try:
            self._values = {} if values is None else plain(values)
        except ValueError as error:
            raise ValueError(f"set cannot be stored as JSON: {error}") from None
        if isinstance(removed, str | bytes | Mapping) or not isinstance(removed, Iterable | None):
            raise ValueError(f"unset is {removed!r:.60}: give a list of keys")
        for key in () if removed is None else removed:
            if not isinstance(key, str):
                raise ValueError(f"unset has the key {key!r:.60}, which is not a string")
            if self._values.setdefault(key, _UNSET) is not _UNSET:
                raise ValueError(f"the key {key!r:.60} is in both set and unset: leave it out of one")
        if not self._values:
            raise ValueError("nothing says what to change: give set or unset")
        for key, value in self._values.items():
            if key.count(".") >= MAX_METADATA_DEPTH:
                raise ValueError(f"the key {key!r:.60} nests past the limit of {MAX_METADATA_DEPTH} levels")
            for outer in _outer_keys(key):
                if outer in self._values and not (value is self._values[outer] is _UNSET):
                    raise ValueError(
                        f"the key {key!r:.60} lies inside {outer!r:.60}: change only one of them"
                    )

    def apply(self, id: str, metadata: Metadata) -> str:
        """Change a document's metadata in place, and return its JSON."""
        for key, value in self._values.items():
            steps = key.split(".")
            # A document may hold a dotted key both as it is spelt and as a path. Neither may go stale.
            spelt = key in metadata
            if spelt:
                _assign(metadata, [key], value, create=False)
            if not _assign(metadata, steps, value, create=not spelt and value is not _UNSET):
                raise ValueError(
                    f"document {id!r} has no place for {key!r:.60}, since that path meets a value that is "
                    f"not an object, or a list with no such item: set {steps[0]!r:.60} as a whole"
                )
        for key in [key for key in metadata if "." in key]:
            # Spelt out at the top level, it would hide that part of a new object.
            if any(exists({"": self._values.get(outer)}, key[len(outer) :]) for outer in _outer_keys(key)):
                del metadata[key]
        return metadata_json(id, metadata)


def _outer_keys(key: str) -> list[str]:
    steps = key.split(".", MAX_METADATA_DEPTH)
    return [".".join(steps[:count]) for count in range(1, len(steps))]


def _assign(holder: Any, steps: list[str], value: Any, create: bool) -> bool:
    """Change all that a path reaches. Return False if it is to be created, and cannot be."""
    step, rest = steps[0], steps[1:]
    places: list[tuple[Any, Any]] = []
    if isinstance(holder, list) and is_position(step):
        places += [(item, step) for item in holder if isinstance(item, dict) and step in item]
        places += [(holder, int(step))] * (int(step) < len(holder))
    else:
        items = holder if isinstance(holder, list) else [holder]
        places += [(item, step) for item in items if isinstance(item, dict) and (create or step in item)]
    done = bool(places)
    for parent, place in places:
        if rest:
            if create and (parent.get(place) if isinstance(parent, dict) else parent[place]) is None:
                parent[place] = {}
            done &= _assign(parent[place], rest, value, create)
        elif value is not _UNSET:
            parent[place] = deepcopy(value)
        elif isinstance(parent, dict):
            del parent[place]
        else:  # removing it would move the next item into its place
            parent[place] = None
    return done or not create
