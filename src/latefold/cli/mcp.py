"""Give an agent tools to search and read an index, by the Model Context Protocol over stdio."""

import argparse
import os
import signal

from . import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from ..index import Index
    from ..mcp import Server
    from ..retriever import Retriever
    from ..stores import shown

    Index(args.index, create=False).close()  # so that the agent's host reports a wrong location at once
    server = Server(
        shown(args.index), lambda: Retriever(args.index, model=args.model, create=False, device=args.device)
    )
    # Python's orderly exit would wait for the thread that reads the input, pull the runtime from under a
    # model that is still loading, and flush to the client whatever a library has printed.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server.run()
    os._exit(0)
