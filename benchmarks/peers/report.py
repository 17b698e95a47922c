"""Results as Markdown: the ratios, each system's best, what builds cost, and every point."""

from collections.abc import Iterator
from itertools import starmap

from ..measure import table
from .systems import TARGET, K

METHOD = f"""\
Times run from query vectors to the top {K}: the mean of the fastest pass over the queries. Recall is against
exact MaxSim. Every system with a candidate count is given the least that reaches {TARGET} on these queries.
Slow settings meet only the first few queries, so their recall is rough: "Queries timed" gives the count, one
at a time and in batch. Builds use one thread. Peak memory is the resident size of a system's process, and in
a build includes the input vectors."""


def best(system: dict, key: str = "ms") -> dict | None:
    """The fastest point that reaches TARGET, if any does."""
    reaching = [
        point
        for point in system["points"]
        if point["recall"] + (min(point["batch_recall_change"], 0) if key == "batch_ms" else 0) >= TARGET
    ]
    return min(reaching, key=lambda point: point[key], default=None)


def defaults(system: dict) -> dict | None:
    return next((point for point in system["points"] if not point["options"]), None)


def fastest_peer(systems: dict, key: str = "ms") -> tuple[dict, dict] | None:
    """That peer, and its point."""
    pairs = [(s, point) for name, s in systems.items() if name != "latefold" and (point := best(s, key))]
    return min(pairs, key=lambda pair: pair[1][key], default=None)


def ratios(systems: dict) -> Iterator[tuple[str, str, str, str]]:
    """(what is compared, latefold's figure, the other figure, how many times faster latefold is)."""
    if not (ours := systems.get("latefold")):
        return

    def versus(what: str, point: dict | None, peer: tuple | None, key: str = "ms") -> Iterator[tuple]:
        if point and peer and peer[1]:
            mine, theirs = (f"{p[key]:.3g} ms at {p['recall']:.3f}" for p in (point, peer[1]))
            yield what, mine, f"{peer[0]['title']}: {theirs}", f"{peer[1][key] / point[key]:.1f}x"

    yield from versus("Best setting, against the fastest peer", best(ours), fastest_peer(systems))
    yield from versus("Defaults, against the fastest peer", defaults(ours), fastest_peer(systems))
    if plain := systems.get("plain"):
        yield from versus("Best setting, against the plain pipeline", best(ours), (plain, best(plain)))
    if warp := systems.get("xtr-warp"):
        yield from versus("Defaults, against xtr-warp-rs's defaults", defaults(ours), (warp, defaults(warp)))
    peer = fastest_peer(systems, "batch_ms")
    yield from versus(
        "Batch, best setting, against the fastest peer", best(ours, "batch_ms"), peer, "batch_ms"
    )
    yield from versus("Batch, defaults, against the fastest peer", defaults(ours), peer, "batch_ms")
    one, two = ours["by_threads"]
    yield from versus(
        "Batch, defaults, two threads against one", two, ({"title": "One thread"}, one), "batch_ms"
    )
    for system in filter(None, map(systems.get, ("xtr-warp", "fast-plaid"))):
        mine, theirs = ours["build"]["cpu_seconds"], system["build"]["cpu_seconds"]
        yield (
            "Build, in CPU seconds",
            f"{mine:.2f} s",
            f"{system['title']}: {theirs:.0f} s",
            f"{theirs / mine:.1f}x",
        )
    answer, numba = ours["startup"]["first_answer"], ours["startup"]["import_numba"]
    yield (
        "New process to first answer",
        f"{answer:.2f} s",
        f"`import numba`: {numba:.2f} s",
        f"{answer / numba:.1f}x as long",
    )


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f} MB"


def point_row(system: dict, point: dict) -> tuple:
    change = point["batch_recall_change"]
    return (
        system["title"],
        ", ".join(f"`{name}={value}`" for name, value in point["options"].items()) or "**defaults**",
        f"{point['recall']:.3f}",
        f"{point['ms']:,.2f}",
        f"{1000 / point['ms']:,.1f}",
        f"{1000 / point['batch_ms']:,.1f}" + (f" (recall {change:+.3f})" if abs(change) > 0.002 else ""),
        f"{point['queries']}; {point['batch_queries']}",
    )


def cost_row(system: dict) -> tuple:
    build = system["build"]
    return (
        system["title"],
        f"{build['cpu_seconds']:,.1f}",
        f"{build['seconds']:,.1f}",
        *map(megabytes, (build["bytes"], build["peak_memory"], system["peak_memory"])),
        ", ".join(f"{name} {version}" for name, version in system["versions"].items()),
    )


def markdown(results: dict) -> str:
    data, systems = results["collection"], results["systems"].values()
    points = ("System", "Setting", f"Recall@{K}", "ms", "Queries/s", "In batch", "Queries timed")
    costs = (
        "System",
        "Build, CPU s",
        "Build, wall s",
        "On disk",
        "Peak in build",
        "Peak in search",
        "Versions",
    )
    closest = [(s, best(s) or max(s["points"], key=lambda point: point["recall"])) for s in systems]
    heading = (
        f"# {data['name']}: latefold and its peers\n\n"
        f"{data['documents']:,} documents, {data['tokens']:,} tokens, {data['queries']:,} queries. "
        f"Threads for each system: {results['threads']}. {results['machine']}.\n\n{METHOD}\n"
    )
    compared = ("Comparison", "latefold", "Other", "Ratio")
    tables = [
        (f"Ratios at recall@{K} of {TARGET}", compared, list(ratios(results["systems"]))),
        (
            f"Fastest setting that reaches {TARGET}, or else the nearest",
            points,
            list(starmap(point_row, closest)),
        ),
        ("Builds and memory", costs, list(map(cost_row, systems))),
        ("Every setting", points, [point_row(s, point) for s in systems for point in s["points"]]),
    ]
    return "\n".join([heading, *(table(*each) for each in tables if each[2])])
