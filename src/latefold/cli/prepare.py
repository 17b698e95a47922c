"""Compile the kernels, and fetch and convert a model, so that no later run waits for those."""

import argparse
from importlib.util import find_spec

from . import terminal

TAKES_INDEX = False


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", help="a Hugging Face name or a folder (default: ColBERTv2, if the text extra is installed)"
    )


def run(args: argparse.Namespace) -> int:
    from .. import models, warmup
    from ..kernels.cache import start_compiling
    from ..kernels.isa import ISA

    start_compiling()
    name = args.model or (models.DEFAULT_MODEL if find_spec("tokenizers") else None)
    with terminal.progress() as bars:
        bars.add_task("Preparing", total=None)
        if name:
            models.load(name)
        warmup.add()
        warmup.search()
        warmup.token_lists()
    if args.json:
        terminal.emit({"kernels": ISA.name, "model": name})
    else:
        terminal.say(f"Ready: the kernels for {ISA.name}" + (f", and {name}." if name else "."))
    return 0
