"""Search options that a retriever keeps, and joins with those of each call."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..core.batches import id_list


def reusable(value: Any) -> Any:
    """A copy with lists for iterators. An iterator under `$nin` would exclude nothing on a second search."""
    if isinstance(value, Mapping):
        return {key: reusable(each) for key, each in value.items()}
    return list(map(reusable, value)) if isinstance(value, Iterator | list | tuple) else value


def combined(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later options override earlier ones, but every `where`, `filter` and `subset` applies."""
    options = {name: value for layer in layers for name, value in layer.items() if name != "filter"}

    def given(*names: str) -> list[Any]:
        return [layer[name] for layer in layers for name in names if layer.get(name) is not None]

    if wheres := given("where", "filter"):
        options["where"] = {"$and": wheres} if len(wheres) > 1 else wheres[0]
    if subsets := given("subset"):
        options["subset"] = set.intersection(*(set(id_list(each, "subset")) for each in subsets))
    return options
