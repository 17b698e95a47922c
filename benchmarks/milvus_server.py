"""Run a command beside a private Milvus server, the real 2.3.5 that `make milvus` installs.

    python -m benchmarks.milvus_server [--data FOLDER] COMMAND...

The command finds it at milvus://127.0.0.1. The server has no password and listens on every address, so both
run in a network namespace that has only loopback: download what the command needs beforehand. Milvus takes
its settings from the environment, as in PROXY_TIMETICKINTERVAL=15.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from signal import SIGINT

URL = "milvus://127.0.0.1"
_PYTHON = Path(sys.prefix, "milvus/bin/python")  # in its own environment, apart from pymilvus
# With a process namespace too, the server cannot outlive this script.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


@contextmanager
def _serving(folder: Path) -> Iterator[None]:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    command = [_PYTHON, "-uc", "import milvus; milvus.main()", "--data", folder]
    with subprocess.Popen([*command, "--extra-config", "log.level=warn"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            if not (last := next(filter(bytes.strip, server.stdout), b"")).startswith(b" "):  # its banner
                sys.exit(f"Milvus did not start ({last.decode().strip()}): with --data, it keeps its logs")
            yield
        finally:
            server.send_signal(SIGINT)
            server.communicate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", help="keep the server's data here, in place of a temporary folder")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.command:
        parser.error("give a command to run")
    if not _PYTHON.exists():
        sys.exit("there is no Milvus server here: run make milvus")
    if not args.inside:
        os.execvp(_UNSHARE[0], [*_UNSHARE, sys.executable, "-P", __file__, "--inside", *sys.argv[1:]])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Milvus may only start in a network namespace that has nothing but loopback")
    with (
        nullcontext(args.data) if args.data else tempfile.TemporaryDirectory(prefix="latefold-") as folder,
        _serving(Path(folder).resolve()),
    ):
        return subprocess.call(args.command)


if __name__ == "__main__":
    sys.exit(main())
