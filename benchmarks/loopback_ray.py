"""A private Ray cluster, for tests and benchmarks.

A Ray head calls cloud metadata addresses and a usage server, so this refuses any network but loopback. Start
the process with `unshare -n`.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any


class UsageMock(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextmanager
def nodes(*resources: dict[str, int]) -> Iterator[Any]:
    """A node with each of these `num_cpus` and `num_gpus`. It changes HOME, so set HF_HOME to keep models."""
    if not is_isolated():
        sys.exit("Ray may only start in a network namespace that has nothing but loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    mock = HTTPServer(("127.0.0.1", 0), UsageMock)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # short, for the paths of sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{mock.server_port}",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_worker_niceness="0",  # or they starve on a busy machine
        )
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for each in resources:
                cluster.add_node(**each, object_store_memory=100 << 20, include_dashboard=False)
            yield cluster
        finally:
            cluster.shutdown()


def writers() -> list[dict[str, Any]]:
    """Ray's records of latefold's running workers."""
    import ray

    actors = ray._private.state.actors().values()
    return [each for each in actors if "Writer" in each["ActorClassName"] and each["State"] == "ALIVE"]
