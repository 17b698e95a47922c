"""A two-node Ray cluster that runs `latefold index --ray` and loses a worker. test_cluster.py starts it.

A Ray head calls cloud metadata addresses and a usage server, so this refuses any network but loopback.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import latefold


class UsageMock(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()


def isolate():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray may only start in a network namespace that has nothing but loopback")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    mock = HTTPServer(("127.0.0.1", 0), UsageMock)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    Path("home").mkdir()
    Path("home/ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=os.path.abspath("home"),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{mock.server_port}",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_worker_niceness="0",  # or they starve on a busy machine
    )


def stored(url):
    with suppress(FileNotFoundError), latefold.Index(url, create=False) as index:
        return len(index)
    return 0


def is_busy(actor):
    return "submit" in Path(f"/proc/{actor['Pid']}/cmdline").read_text()


def main(url, corpus):
    isolate()
    import ray
    from ray.cluster_utils import Cluster

    from latefold import cluster

    def writers():
        actors = ray._private.state.actors().values()
        return [each for each in actors if "Writer" in each["ActorClassName"] and each["State"] == "ALIVE"]

    def failure(call):
        try:
            call()
        except ValueError as error:
            return str(error)

    nodes = Cluster()
    try:
        nodes.add_node(num_cpus=1, num_gpus=0, object_store_memory=100 << 20, include_dashboard=False)
        nodes.add_node(num_cpus=2, num_gpus=0, object_store_memory=100 << 20)
        command = [sys.executable, "-m", "latefold", "index", url, corpus, "--ray", nodes.address, "--json"]
        command += ["--pool", "2"]
        with cluster.connect(nodes.address), subprocess.Popen(command, stdout=subprocess.PIPE) as run:
            while not (stored(url) and len(both := writers()) == 2 and (busy := [*filter(is_busy, both)])):
                assert run.poll() is None
                time.sleep(0.1)
            report = {"nodes": len({each["Address"]["NodeID"] for each in both})}
            os.kill(busy[0]["Pid"], signal.SIGKILL)
            report["at_kill"] = stored(url)
            report["command"] = run.communicate()[0].decode()
            with latefold.Retriever(url) as retriever:
                held = retriever.get("d'0")
                retriever.add([held.id], [held.text], metadata=[held.metadata | {"acl": "hr"}])
            report["again"] = cluster.index(url, cluster.read([Path(corpus, "a.jsonl")]), workers=1)
            report["missing"] = failure(lambda: cluster.index(url, cluster.read(["lost.txt"]), workers=1))
            logs = Path(nodes.head_node.get_logs_dir_path()).rglob("*")
            report["leaks"] = [log.name for log in logs if log.is_file() and b"hunter2" in log.read_bytes()]
    finally:
        nodes.shutdown()
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
