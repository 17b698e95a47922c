"""A two-node Ray cluster that runs `latefold index --ray` and loses a worker. test_cluster.py starts it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import latefold
from benchmarks.loopback_ray import nodes, writers
from latefold import cluster


def stored(url):
    with suppress(FileNotFoundError), latefold.Index(url, create=False) as index:
        return len(index)
    return 0


def about(actor, file):
    return Path(f"/proc/{actor['Pid']}/{file}").read_text(errors="replace")


def is_busy(actor):
    return "submit" in about(actor, "cmdline") and "onnxruntime" in about(actor, "maps")


def failure(call):
    try:
        call()
    except ValueError as error:
        return str(error)


def main(url, corpus):
    os.environ["LATEFOLD_RUNTIME"] = "onnx"  # which cannot use the second node's GPU, so the CPUs must work
    with nodes({"num_cpus": 1, "num_gpus": 0}, {"num_cpus": 2, "num_gpus": 1}) as both_nodes:
        address = both_nodes.address
        command = [sys.executable, "-m", "latefold", "index", url, corpus, "--ray", address, "--json"]
        command += ["--pool", "2"]
        with cluster.connect(address), subprocess.Popen(command, stdout=subprocess.PIPE) as run:
            while not (stored(url) and len(both := writers()) == 2 and (busy := [*filter(is_busy, both)])):
                assert run.poll() is None
                time.sleep(0.1)
            report = {"nodes": len({each["Address"]["NodeID"] for each in both})}
            report["torch"] = "libtorch" in about(busy[0], "maps")
            report["settings"] = re.findall(
                r"\b(?:NUMBA_NUM|CUDA_VISIBLE)_\w+=\w*", about(busy[0], "environ")
            )
            os.kill(busy[0]["Pid"], signal.SIGKILL)
            report["at_kill"] = stored(url)
            report["command"] = run.communicate()[0].decode()
            with latefold.Retriever(url) as retriever:
                held = retriever.get("d'0")
                retriever.add([held.id], [held.text], metadata=[held.metadata | {"acl": "hr"}])
            report["again"] = cluster.index(url, cluster.read([Path(corpus, "a.jsonl")]), workers=1)
            report["missing"] = failure(lambda: cluster.index(url, cluster.read(["lost.txt"]), workers=1))
            blank = sys.modules["ray"].data.from_items([{"id": "blank", "text": " "}])
            report["blank"] = failure(lambda: cluster.index(url, blank, workers=1))
            logs = Path(both_nodes.head_node.get_logs_dir_path()).rglob("*")
            report["leaks"] = [log.name for log in logs if log.is_file() and b"hunter2" in log.read_bytes()]
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
