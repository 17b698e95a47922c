"""Show what an index holds, its model, and the kernels that search it on this machine."""

import argparse

from rich.filesize import decimal

from . import terminal


def run(args: argparse.Namespace) -> int:
    from ..index import Index

    with Index(args.index, create=False) as index:
        info = index.info()
        info["sources"] = list(index.sources)
    if info["model"]:
        info["model"] = {key: value for key, value in info["model"].items() if key != "fingerprint"}
    if args.json:
        terminal.emit(info)
        return 0
    for key, value in info.items():
        if key == "bytes":
            key, value = "size", decimal(value)
        elif key == "model" and value:
            value = f"{value.get('name')}, pool {value['pool']}" if "pool" in value else value.get("name")
        elif key == "sources":
            value = ", ".join(value) or None
        shown = "none" if value is None else f"{value:,}" if isinstance(value, int) else value
        terminal.say(f"{key.replace('_', ' '):<17}{shown}")
    return 0
