"""What the Qdrant and Milvus drivers have in common, on their embedded forms."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module

import numpy as np
import pytest

from latefold import Index
from latefold.stores.remote import revisions
from latefold.stores.remote.driver import Boolean, Gone, HasAny, Row, Unavailable
from latefold.stores.remote.urls import Url

A = "0123abcd"


@pytest.fixture(params=["qdrant", "milvus"])
def scheme(request):
    pytest.importorskip({"qdrant": "qdrant_client", "milvus": "milvus_lite"}[request.param])
    return request.param


@pytest.fixture
def url(scheme, tmp_path):
    return f"{scheme}://{tmp_path}/data.db"


def connect(url):
    return closing(import_module(f"latefold.stores.remote.{url[:6]}").connect(Url.parse(url)))


def row(number, vector, terms=(1,), record=b""):
    return Row(f"{number:032x}", list(terms), np.asarray(vector, np.float32), record, b"label", b"")


def test_one_of_many_racing_swaps_wins(url):
    with connect(url) as one, connect(url) as two, ThreadPoolExecutor(4) as pool:
        assert one.state() is None
        for revision in range(4):
            calls = [pool.submit((one, two)[n % 2].swap, revision, f"state {n}") for n in range(4)]
            [winner] = [n for n, call in enumerate(calls) if call.result()]
            assert one.state() == two.state() == (revision + 1, f"state {winner}")
        assert not one.swap(0, "late") and not one.swap(9, "early")


def test_a_swap_knows_that_it_won_after_others_have_followed():
    entries = []

    def overtaken(entry):
        entries.append(entry)
        for _ in range(3):
            assert revisions.swap(lambda: entries[-1], entries.append, entries[-1].revision, "later")

    assert revisions.swap(lambda: entries[-1] if entries else None, overtaken, 0, "first")
    assert not revisions.swap(
        lambda: entries[-1], lambda e: overtaken(e._replace(writers="x" * 16)), 4, "lost"
    )


def test_filters_and_order_match_an_oracle_before_and_after_indexing(url):
    check_filters(url)


def check_filters(url):
    rng = np.random.default_rng(0)
    vocabulary = [2**63 - 1 - n for n in range(8)]  # a float cannot tell these apart
    terms = [{vocabulary[n] for n in rng.integers(8, size=3)} for _ in range(60)]
    vectors = rng.standard_normal((60, 32))

    def draw(depth):
        if not depth:
            chosen = {vocabulary[n] for n in rng.integers(8, size=2)}
            return HasAny((*chosen, *range(rng.choice([0, 20])))), np.array(
                [bool(chosen & each) for each in terms]
            )
        how = ["all", "any", "none"][rng.integers(3)]
        parts, masks = zip(*(draw(depth - 1) for _ in range(rng.integers(1, 3))), strict=True)
        return Boolean(how, parts), np.all(masks, 0) if how == "all" else np.any(masks, 0) ^ (how == "none")

    with connect(url) as driver:
        driver.create(A, 32, b"")
        driver.write(A, [row(n, vectors[n], terms[n]) for n in range(60)], [])
        for trial in range(24):
            if trial == 12:
                driver.compact(A, everything=True)
            where, mask = draw(trial % 4)
            assert driver.count(A, where) == mask.sum()
            for fields in ([], ["label"]):
                found = sorted(int(key, 16) for key, _ in driver.scan(A, where, fields))
                assert found == np.flatnonzero(mask).tolist()
            query = (vectors[trial] / np.linalg.norm(vectors[trial])).astype(np.float32)
            keys, estimates = driver.nearest(A, query, 5, where)
            assert mask[[int(key, 16) for key in keys]].all()
            np.testing.assert_allclose(estimates, np.sort(vectors[mask] @ query)[::-1][:5], atol=0.05)


def test_large_blobs_survive_a_reopening_and_go_with_their_generation(url):
    blob = np.random.default_rng(0).bytes(5_000_001)
    with connect(url) as driver:
        driver.create(A, 4, blob)
        driver.write(A, [row(1, [1, 0, 0, 0], record=blob)], [])
    with connect(url) as driver:
        assert driver.generations() == [A] and driver.trained(A) == blob
        assert driver.fetch(A, [f"{1:032x}", f"{2:032x}"], ["text", "record"]) == [(f"{1:032x}", [b"", blob])]
        assert driver.size(A) > len(blob)
        driver.drop(A)
        driver.drop(A)
        assert driver.generations() == []
        for call in (
            lambda: driver.trained(A),
            lambda: driver.count(A, None),
            lambda: driver.write(A, [], [A * 4]),
        ):
            with pytest.raises(Gone):
                call()


def test_a_row_past_the_request_limit_is_refused_before_any_is_written(url):
    with connect(url) as driver:
        driver.create(A, 2, b"")
        with pytest.raises(ValueError, match="split it into smaller passages"):
            driver.write(A, [row(1, [1, 0]), row(2, [1, 0], record=bytes(50_000_000))], [])
        assert driver.count(A, None) == 0


def test_another_process_is_refused_until_the_last_index_closes(url):
    def other():
        code = "import latefold, sys; print(latefold.Index(sys.argv[1]).get('a').metadata)"
        return subprocess.run([sys.executable, "-c", code, url], capture_output=True, text=True, timeout=120)

    with Index(url) as index:
        index.add(["a"], [np.eye(16, dtype=np.float32)], metadata=[{"n": 1}])
        Index(url).close()
        assert "Unavailable: cannot reach" in other().stderr
        assert len(index) == 1
    assert other().stdout == "{'n': 1}\n"


def test_a_folder_of_other_files_is_left_alone(scheme, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ValueError, match="give a new path"):
            Index(f"{scheme}://{path}")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_a_server_that_is_down_gives_an_error_without_the_password(scheme, listening, capfd):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(Unavailable, match="cannot reach") as caught:
            Index(f"{scheme}://me:s3cret@127.0.0.1:{port.getsockname()[1]}?timeout=0.5")
    assert "s3cret" not in str(caught.value) and caught.value.__suppress_context__
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("option", "message"), [("tls=true", "unknown option"), ("shards=0", "whole number above 0")]
)
def test_a_wrong_option_is_refused(scheme, option, message):
    with socket.socket() as port, pytest.raises(ValueError, match=message):
        port.bind(("127.0.0.1", 0))
        Index(f"{scheme}://127.0.0.1:{port.getsockname()[1]}?{option}")
