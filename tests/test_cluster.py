"""Indexing on Ray. The real Ray runs only in two_nodes.py, in a network namespace; here it is a mock."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import oracle
import pyarrow
import pytest

import latefold
from latefold import cluster
from latefold.cli import main
from latefold.models import torch_runtime

URL = "lancedb:///never/opened"
COUNT = 300
WORDS = """river engine violin harvest glacier lantern market falcon copper meadow signal harbour
winter doctor castle desert planet garden thunder letter bridge forest kitchen soldier island""".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    mock = Mock(**{"is_initialized.return_value": False})
    monkeypatch.setitem(sys.modules, "ray", mock)
    return mock


@pytest.mark.parametrize("address", ["local", "", None, "local://", "ray://head:10001", "head"])
def test_an_address_that_is_not_a_running_heads_is_refused(ray, monkeypatch, address):
    with pytest.raises(ValueError, match="never starts a cluster"), cluster.connect(address):
        pass
    monkeypatch.setenv("RAY_ADDRESS", address or "local")
    with pytest.raises(ValueError, match="never starts a cluster"), cluster.connect("auto"):
        pass
    assert not ray.init.called


def test_nothing_runs_unconnected(ray):
    for call in (lambda: cluster.read(["a.txt"]), lambda: cluster.index(URL, ray.dataset)):
        with pytest.raises(ValueError, match="not connected to Ray"):
            call()
    assert {call[0] for call in ray.mock_calls} == {"is_initialized"}


def test_a_head_that_is_down_is_named(ray, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert main(["index", URL, ".", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}"]) == 1
    assert "cannot reach a Ray head" in capsys.readouterr().err
    assert not ray.init.called


@pytest.mark.parametrize("index", ["folder", "lancedb://relative", "qdrant:///srv/q", "milvus:///srv/m.db"])
def test_an_index_that_nodes_cannot_share_is_refused(ray, capsys, index):
    assert main(["index", index, ".", "--ray", "auto"]) == 1
    assert "every node can write" in capsys.readouterr().err
    assert not ray.init.called


@pytest.mark.parametrize(("cpus", "workers", "message"), [(1, None, "too small"), (4, 4, "room for 1 to 3")])
def test_a_pool_that_would_wait_for_ever_is_refused(ray, monkeypatch, cpus, workers, message):
    monkeypatch.setitem(sys.modules, "ray.data", ray.data)
    ray.is_initialized.return_value, ray.cluster_resources.return_value = True, {"CPU": cpus}
    with pytest.raises(ValueError, match=message):
        cluster.index(URL, ray.dataset, workers=workers)


@pytest.mark.parametrize(
    ("gpus", "usable", "runtime", "expected"),
    [
        (0, True, None, 0),
        (2, True, None, 1),
        (2, True, "torch", 1),
        (2, False, None, 0),
        (2, True, "onnx", 0),
    ],
)
def test_gpus_get_the_workers_only_if_the_model_runs_there(ray, monkeypatch, gpus, usable, runtime, expected):
    monkeypatch.setattr(torch_runtime, "has_gpu", lambda: usable)
    ray.cluster_resources.return_value = {"CPU": 8, "GPU": gpus}
    ray.remote, ray.get = lambda **_: lambda task: Mock(remote=task), lambda result: result
    actors = cluster._actor_pool(ray, None, runtime)
    assert (actors["size"], actors["num_cpus"], actors["num_gpus"]) == ((2, 0, 1) if expected else (7, 1, 0))
    assert actors["runtime_env"]["env_vars"].get("CUDA_VISIBLE_DEVICES") == (None if expected else "")


WORKER = """
import os, sys
import latefold
from latefold.models import torch_runtime
torch_runtime._GPU_DEVICES = ["/dev/null"]
retriever = latefold.Retriever(pool=2)
retriever.add(["a", "b"], ["The cat sat on the mat.", "Refunds take five working days."])
print(retriever.load_model().runtime, "torch" in sys.modules, len(os.listdir("/proc/self/task")))
"""


def test_a_cpu_worker_starts_no_threads_and_no_torch_on_a_large_node_with_a_gpu(ray):
    ray.cluster_resources.return_value = {"CPU": 8}
    node = {f"{name}_NUM_THREADS": "8" for name in ("OMP", "OPENBLAS", "NUMBA", "RAYON")}
    settings = os.environ | node | cluster._actor_pool(ray, None, None)["runtime_env"]["env_vars"]
    assert subprocess.check_output([sys.executable, "-c", WORKER], env=settings) == b"onnx False 1\n"


@pytest.mark.parametrize(
    ("error", "delays"), [(ConnectionError, [1, 5, 25]), (PermissionError, []), (ValueError, [])]
)
@pytest.mark.parametrize("opens", [False, True])
def test_only_a_lost_connection_is_tried_again(monkeypatch, error, delays, opens):
    slept, failing = [], Mock(side_effect=error("the cause"))
    monkeypatch.setattr(cluster, "time", Mock(sleep=slept.append))
    writer = cluster._Writer((lambda: Mock(add=failing)) if opens else failing)
    with pytest.raises(error, match="the cause"):
        writer(pyarrow.table({"id": ["a"], "text": ["A cat."]}))
    assert slept == delays and failing.call_count == len(delays) + 1


@pytest.fixture
def namespace():
    """The start of a command that has no network but its own loopback."""
    command = ["unshare", "-n"]
    if not shutil.which("unshare") or subprocess.run([*command, "ip", "link", "set", "lo", "up"]).returncode:
        pytest.skip("Ray may only start in a loopback-only network namespace, and none can be made here")
    return command


def on_two_nodes(namespace, folder, url, corpus):
    from huggingface_hub.constants import HF_HUB_CACHE

    script = Path(__file__).with_name("two_nodes.py")
    settings = {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(script.parents[1])}
    settings["HF_ASSETS_CACHE"] = str(
        folder / "assets"
    )  # empty, so both workers set out to convert the model
    command = [*namespace, sys.executable, script, url, corpus]
    run = subprocess.Popen(command, cwd=folder, env=os.environ | settings, start_new_session=True)
    try:
        assert run.wait(timeout=600) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
    return json.loads((folder / "report.json").read_text())


def test_two_nodes_that_lose_a_worker_build_what_one_process_does(namespace, postgres, tmp_path, capsys):
    rng, corpus = np.random.default_rng(0), tmp_path / "corpus"
    texts = [" ".join(rng.choice(WORDS, 3)) for _ in range(COUNT + 20)]
    fields = [{"n": 1}, {"n": "one", "tags": ["é'", 2.5]}, {}, {"n": None, "deep": {"a": True}}]
    rows = [{"_id": f"d'{n}", "text": texts[n], "metadata": fields[n % 4]} for n in range(COUNT)]
    corpus.mkdir()
    for name, some in {"a": rows[:50], "b": [*rows[50:], {"_id": "empty", "text": " "}]}.items():
        (corpus / f"{name}.jsonl").write_text("\n".join(map(json.dumps, some)))
    (corpus / "code.py").write_text("# a comment, and no heading\nx = 1\n")
    (corpus / "long.md").write_text("".join(f"# {word}\n\n{' '.join(WORDS * 5)}\n\n" for word in WORDS[:3]))
    (corpus / "thai.txt").write_text("แมวนอนหลับเกือบทั้งวัน", encoding="utf-8")
    rows += [{"_id": str(corpus / name)} for name in ("long.md", "thai.txt", "code.py")]
    alone, shared = (f"{postgres.url}&password=hunter2&table={name}" for name in ("alone", "on_ray"))
    assert main(["index", alone, str(corpus), "--pool", "2", "--json"]) == 0  # which also fetches the model
    [notice] = json.loads(capsys.readouterr().out)["warnings"]

    report = on_two_nodes(namespace, tmp_path, shared, corpus)
    assert report["nodes"] == 2 and 0 < report["at_kill"] < len(rows)
    printed = json.loads(report["command"])
    assert (printed["documents"], printed["empty"]) == (len(rows), ["empty"])
    assert printed["warnings"] == [notice] and "thai.txt" in notice
    assert not report["torch"] and len(list(tmp_path.glob("assets/latefold/models/*/model.onnx"))) == 1
    assert sorted(report["settings"]) == ["CUDA_VISIBLE_DEVICES=", "NUMBA_NUM_THREADS=1"]
    assert "document 'blank'" in report["blank"]
    assert report["again"] == 0 and report["leaks"] == []
    assert report["missing"].endswith("every node must see it there")

    with latefold.Retriever(alone) as one, latefold.Retriever(shared) as many:
        ids = sorted(one.index.ids())
        assert sorted(many.index.ids()) == ids == sorted(row["_id"] for row in rows)
        ours, theirs = ([each.get(id) for id in ids] for each in (many, one))
        assert ours[ids.index("d'0")].metadata.pop("acl") == "hr"
        assert [(each.text, each.metadata) for each in ours] == [
            (each.text, each.metadata) for each in theirs
        ]
        assert many.pool == 2 and len(many.get(str(corpus / "long.md")).passages) == 3
        for built, expected in zip(ours, theirs, strict=True):
            for passage, twin in zip(built.passages, expected.passages, strict=True):
                assert passage._replace(vectors=None) == twin._replace(vectors=None)
                np.testing.assert_allclose(passage.vectors, twin.vectors, atol=0.005)
        assert many.get(rows[-1]["_id"]).passages[0].headings == ()
        queries = one.load_model().queries(texts[COUNT:])
        table = oracle.score_table(queries, [each.vectors for each in theirs])
        recalls = [oracle.recall(each.index.search_many(queries), table, ids) for each in (many, one)]
        assert recalls[0] >= max(0.93, recalls[1] - 0.04)
