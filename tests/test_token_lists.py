"""Token lists through their whole life, against a dictionary of what the index should hold."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import oracle
import pytest
from test_damage import edit_manifest, rewrite

from latefold import DamagedIndexError, Document, Encoder, Index, Passage
from latefold.cli import main
from latefold.evaluation import evaluate, tune
from latefold.search import cost_model
from latefold.stores.local import list_building, list_policy, maintenance, snapshot, transaction
from latefold.stores.local.catalog import Catalog
from latefold.stores.local.search import view_of
from latefold.stores.local.write_lock import WriteLock
from latefold.stores.protocol import Search
from latefold.training import token_groups

ROWS = 100  # from which lists win


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """Lists for a hundred rows, built in many steps, and so cheap to probe that searches do."""
    monkeypatch.setattr(cost_model, "lists_win", lambda _shape, _dim, rows: rows >= ROWS)
    monkeypatch.setattr(cost_model, "_PROBE", 1)
    monkeypatch.setattr(cost_model.CostModel, "work", lambda *_: 1)
    monkeypatch.setattr(token_groups, "TOKENS_A_LIST", 6)
    monkeypatch.setattr(list_building, "STEP_BYTES", 64 * 400)
    monkeypatch.setattr(list_building, "compile_ahead", lambda _stage: None)
    for module in (transaction, list_building, maintenance):
        monkeypatch.setattr(module, "SEGMENT_BYTES", 24_000)


@pytest.fixture
def stepwise(monkeypatch):
    """One step after each write."""
    monkeypatch.setattr(list_policy, "_PACE", 0)


class Model:
    """An index, and the documents that it should hold."""

    def __init__(self, folder=None, dim=16, seed=0, **options):
        self.folder, self.dim, self.rng, self.held = folder, dim, np.random.default_rng(seed), {}
        self.index, self.numbers = Index(folder, threads=1, **options), itertools.count()
        self.error = {4: 0.2, 1: 1.0}.get(options.get("token_bits"), 0.02)

    @property
    def snapshot(self):
        return self.index.store.snapshot

    @property
    def listed(self):
        return self.index.info()["listed_passages"]

    def tokens(self, shift=0):
        tokens = self.rng.standard_normal((self.rng.integers(3, 7), self.dim))
        return (oracle.unit(tokens) + shift * np.eye(self.dim)[0]).astype(np.float32)

    def document(self, id, passages=1, shift=0):
        n = next(self.numbers)
        made = [Passage(self.tokens(shift), f"word{n}x part{at}") for at in range(passages)]
        return Document(id or f"id{n}x", made, {"n": n, "odd": n % 2})

    def put(self, documents):
        self.index.put(documents)
        self.held |= {each.id: each for each in documents}

    def add(self, count, passages=1, shift=0):
        self.put([self.document(None, passages, shift) for _ in range(count)])

    def some(self, count):
        return self.rng.choice(list(self.held), count, replace=False).tolist()

    def delete(self, ids):
        assert self.index.delete(ids) == len(ids)
        for id in ids:
            del self.held[id]

    def update(self, ids, value=None):
        value = next(self.numbers) if value is None else value
        assert self.index.update(ids, set={"n": value}) == len(ids)
        for id in ids:
            self.held[id].metadata["n"] = value

    def step(self):
        self.delete([])

    def settle(self):
        for _ in range(200):
            before = self.snapshot
            self.step()
            if self.snapshot is before:
                return
        pytest.fail("maintenance never ends")

    def begin_build(self, passages=1):
        while not self.snapshot.build:
            self.add(30 // passages, passages)

    def verify(self, index=None, thorough=True):
        index = self.index if index is None else index
        assert sorted(index.ids()) == sorted(self.held)
        stored = list(index.get_many(self.held, vectors=thorough))
        for found, expected in zip(stored, self.held.values(), strict=True):
            assert found.metadata == expected.metadata
            assert [each.text for each in found.passages] == [each.text for each in expected.passages]
            assert not thorough or abs(found.vectors - expected.vectors).mean() < self.error
        for id in self.some(min(3, len(self.held))) if self.error < 0.1 and self.dim > 2 else ():
            passages = self.held[id].passages
            if len(passages) == 1 and abs(passages[0].vectors).max() <= 1:  # then nothing scores more
                hits = index.search(passages[0].vectors, 30, where={"odd": self.held[id].metadata["odd"]})
                assert {hit.id for hit in hits} <= set(self.held)
                assert id in [hit.id for hit in hits] or self.drifted
        if thorough:
            index.check()
            query = self.tokens()
            exact = {
                each.id: oracle.maxsim(query, [p.vectors for p in each.passages]).max() for each in stored
            }
            for options in ({}, {"recall": 1.0}):
                hits = index.search(query, 10_000, **options)
                assert len(hits) == len(exact)
                assert {hit.id: hit.score for hit in hits} == pytest.approx(exact, rel=0.02, abs=0.1)
            assert len({hit.id for hit in index.search(query, 5)}) == min(5, len(exact))
        if self.folder and index is self.index:
            assert {file.name for file in self.folder.glob("*.latefold")} == set(self.snapshot.files())

    @property
    def drifted(self):
        return any(abs(each.passages[0].vectors).max() > 1 for each in self.held.values())


def contents(folder):
    return b"".join(file.read_bytes() for file in Path(folder).iterdir())


@pytest.mark.parametrize(
    ("dim", "bits"), [(16, 8), (16, 32), (16, 16), (16, 4), (16, 1), (2, 8), (48, 8), (130, 4)]
)
def test_a_bulk_load_has_lists_when_it_returns(tmp_path, dim, bits):
    model = Model(tmp_path, dim, token_bits=bits)
    model.add(60, passages=2)
    assert (model.listed, len(model.snapshot.lists), model.snapshot.build) == (120, 1, None)
    with Index(tmp_path) as other:
        model.verify(other)


@pytest.mark.parametrize("scale", [0, 1e-18, 1e11])
def test_tokens_that_are_all_alike_or_of_any_size_get_lists(scale):
    sets = oracle.random_sets(0, [4] * 120, 16)
    sets = [tokens * np.float32(scale) if scale else np.ones_like(tokens) for tokens in sets]
    with Index(token_bits=32) as index:
        index.add(oracle.names(120), sets)
        hits = index.search(sets[7] / (scale or 1))
        assert index.info()["listed_passages"] == 120 and len(hits) == 10
        assert hits[0].id == "7" or not scale


def test_small_adds_take_few_steps_and_leave_few_sets_of_lists(monkeypatch):
    model, steps, take = Model(), [], list_building._Steps.take
    monkeypatch.setattr(list_building._Steps, "take", lambda self: steps.append(1) or take(self))
    for _ in range(60):
        steps.clear()
        model.add(12)
        assert len(steps) <= 3 and len(model.snapshot.lists) <= 3
        assert len(model.held) - model.listed < 2 * ROWS + len(model.held) / 2
    model.settle()
    sizes = sorted(map(len, model.snapshot.lists))
    assert all(larger > 2 * smaller for smaller, larger in itertools.pairwise(sizes))
    assert len(model.held) - model.listed < ROWS
    model.verify()


def test_a_bulk_load_does_not_wait_for_the_whole_index_to_be_clustered(stepwise):
    model = Model()
    for count in (550, 200, 100):
        model.add(count)
    assert sorted(map(len, model.snapshot.lists)) == [300, 550]
    model.settle()
    assert list(map(len, model.snapshot.lists)) == [850]
    model.verify(thorough=False)


@pytest.mark.parametrize("seed", range(3))
def test_any_write_may_come_between_any_two_steps(tmp_path, stepwise, seed):
    model = Model(tmp_path if seed else None, seed=seed)
    other, installed = Index(tmp_path, threads=1) if seed else model.index, set()
    model.add(55, passages=2)
    for _ in range(50):
        passages, kind = int(model.rng.choice([1, 1, 3])), model.rng.integers(6)
        if kind < 2:
            model.add(36 // passages, passages)
        elif kind == 2:
            model.put([model.document(id, passages) for id in model.some(5)])
        elif kind == 3:
            model.delete(model.some(len(model.held) // 6))
        else:
            model.update(model.some(15), int(model.rng.integers(3)))
        if seed and model.rng.random() < 0.3:
            model.index, other = other, model.index
        elif seed and model.rng.random() < 0.2:
            model.index.close()
            model.index = Index(tmp_path, threads=1)
        model.verify(thorough=False)
        installed |= {lists.directory.name for lists in model.snapshot.lists}
    assert len(installed) >= 2
    model.verify(other)


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("source", [0, -1])
def test_a_source_may_be_deleted_entirely(tmp_path, stepwise, steps, source):
    model = Model(tmp_path)
    model.add(190)
    model.begin_build()
    for _ in range(steps):
        model.step()
    name = model.snapshot.build.sources[source].name
    (live,) = (live for live in model.snapshot.segments if live.segment.name == name)
    model.delete([live.segment.id(row) for row in live.select(None)])
    model.index = Index(tmp_path, threads=1)
    model.settle()
    assert model.listed == len(model.held) and name not in model.snapshot.files()
    model.verify()


def test_retraining_keeps_the_build_and_every_handle(tmp_path, stepwise):
    model, reader = Model(tmp_path), Index(tmp_path)
    model.add(300)
    model.begin_build()
    while model.snapshot.build.copied < len(model.snapshot.build.sources):
        model.step()
    ids, plan = list(model.held), model.snapshot.build.plan.name
    model.delete([ids[0], ids[-1]])
    model.update([ids[1], ids[-2]])
    model.verify(reader, thorough=False)
    model.add(40, shift=20)
    assert len(model.snapshot.trained.partitions) == 2 and model.snapshot.build.plan.name == plan
    model.error = 0.05
    model.verify(reader)
    model.settle()
    assert model.listed == len(model.held) - 40
    model.verify(reader)


def test_deleting_a_third_rebuilds_and_deleting_most_restores_encodings(tmp_path):
    model = Model(tmp_path)
    model.add(240)
    model.delete(gone := model.some(79))
    assert not model.snapshot.build
    model.delete(model.some(1))
    model.settle()
    assert list(map(len, model.snapshot.lists)) == [160]
    stored = contents(tmp_path)
    assert not any(id.encode() in stored for id in gone)
    model.verify()
    model.delete(model.some(150))
    assert not (model.listed or model.snapshot.lists)
    model.verify()


@pytest.mark.parametrize("left", [0, 10])
def test_a_build_whose_rows_are_mostly_deleted_is_given_up(tmp_path, stepwise, left):
    model = Model(tmp_path)
    model.add(150)
    model.begin_build()
    model.delete(model.some(len(model.held) - left))
    assert not model.snapshot.build
    model.add(5)
    assert not model.listed
    model.verify()


def test_many_updates_are_written_into_a_segment_without_clustering(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_SMALL_OVERLAY", 0)
    model = Model(tmp_path)
    model.add(150)
    directory = model.snapshot.lists[0].directory.name
    model.delete(model.some(5))
    model.update(list(model.held))
    model.settle()
    assert not model.snapshot.has_updates and model.snapshot.lists[0].directory.name == directory
    model.verify()


def test_rows_past_the_limit_go_to_further_sets(tmp_path, monkeypatch):
    monkeypatch.setattr(list_policy, "MAX_ROWS", 300)
    model = Model(tmp_path)
    for _ in range(2):
        model.add(290)
    assert list(map(len, model.snapshot.lists)) == [290, 290]
    model.delete(list(model.held)[::5] + list(model.held)[1::5])  # both are stale, and do not fit one set
    model.settle()
    assert list(map(len, model.snapshot.lists)) == [174, 174]
    model.index.optimize()
    assert max(map(len, model.snapshot.lists)) <= 300 and model.listed == 348
    model.verify()


def test_optimize_and_refold_finish_everything(tmp_path, monkeypatch, stepwise):
    model, reader = Model(tmp_path), Index(tmp_path)
    model.add(150)
    model.begin_build(passages=2)
    model.delete(model.some(5))
    model.update(model.some(5))
    model.index.optimize()
    state = model.snapshot
    assert list(map(len, state.lists)) == [state.rows] and not (state.build or state.has_updates)
    model.index.refold(repetitions=4, buckets=8, block=8)
    assert model.snapshot.lists[0].directory.name == state.lists[0].directory.name
    model.add(5)
    assert reader.info()["encoding_shape"] == (4, 8, 8)
    model.verify(reader)
    model.delete(model.some(len(model.held) // 4))
    monkeypatch.setattr(cost_model, "lists_win", lambda *_: False)
    model.index.optimize()
    assert not model.listed
    model.verify()


def test_a_large_index_of_format_1_is_migrated_and_then_gets_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(cost_model, "lists_win", lambda _shape, _dim, rows: rows >= 50)
    folder = shutil.copytree(Path(__file__).with_name("formats") / "1" / "8-bit", tmp_path / "index")
    with Index(folder, threads=1) as index:
        before = [(each.id, each.metadata, each.text) for each in index.get_many(index.ids(after=""))]
        index.delete([])
        assert not any(live.segment.is_outdated for live in index.store.snapshot.segments)
        for _ in range(20):
            index.delete([])
        assert index.info()["listed_passages"] == 90
        assert [(each.id, each.metadata, each.text) for each in index.get_many(index.ids(after=""))] == before
        index.check()


def test_a_shape_that_loses_to_lists_at_any_size_starts_no_empty_build(monkeypatch):
    monkeypatch.setattr(cost_model, "lists_win", lambda *_: True)
    model = Model()
    for _ in range(4):
        model.add(1)
    model.settle()
    model.verify()
    model.delete(list(model.held))
    model.index.optimize()
    assert not model.snapshot.lists


@pytest.mark.parametrize("options", [{"encoding": "pq"}, {"encoding": "float"}, {"encoder": Encoder(16)}])
def test_encodings_that_the_user_chose_are_kept(options):
    model = Model(**options)
    model.add(110)
    model.index.optimize()
    assert not (model.listed or model.snapshot.build)


def test_a_device_reads_lists_and_writes_encodings(tmp_path):
    pytest.importorskip("torch")
    model = Model(tmp_path)
    model.add(150)
    model.delete(model.some(3))
    model.index = Index(tmp_path, device="cpu")
    model.verify()
    model.add(120)
    assert model.listed == 147 and not model.snapshot.build
    id = model.some(1)[0]
    passage = model.held[id].passages[0]
    assert model.index.search(passage.vectors, 1, text=passage.text)[0].id == id
    model.index.optimize()
    assert not model.listed
    model.verify()


def test_every_kind_of_search_covers_lists_and_encodings():
    model = Model()
    model.add(300)
    model.add(50, passages=2)
    model.add(20)
    model.delete(model.some(30))
    model.update(rare := model.some(4), -1)
    assert len(model.snapshot.lists) == 2 and 0 < model.listed < model.snapshot.rows
    index, ids = model.index, list(model.held)
    search = Search(5, 0.95, None, None, None)
    assert len(view_of(model.snapshot, search).plan(search).probe.table)  # or these would not read the lists
    for id in ids[::37] + ids[-1:]:
        passages, odd = model.held[id].passages, model.held[id].metadata["odd"]
        query, subset = passages[-1].vectors, {id, *model.some(40)}
        for options in (
            {},
            {"recall": 1.0},
            {"candidates": 60},
            {"where": {"odd": odd}},
            {"subset": subset},
            {"text": passages[-1].text},
            {"text": passages[-1].text, "where": {"odd": odd}},
        ):
            hits = index.search(query, 5, **options)
            assert (hits[0].id, hits[0].passage, len({hit.id for hit in hits})) == (id, len(passages) - 1, 5)
            assert all(hit.metadata == model.held[hit.id].metadata for hit in hits)
            assert "where" not in options or {hit.metadata["odd"] for hit in hits} == {odd}
            assert {hit.id for hit in hits} <= options.get("subset", set(ids))
        assert {hit.id for hit in index.search(query, where={"n": -1})} == set(rare)
        assert [match.score for match in index.explain(query, id)] == pytest.approx(
            [1] * len(query), abs=0.02
        )
    model.verify()


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_backup_holds_no_deleted_bytes(tmp_path, stepwise, in_memory):
    model = Model(None if in_memory else tmp_path / "index", token_bits=32)
    model.add(150)
    model.update(ids := model.some(3), "secret")
    model.index.optimize()
    model.update(ids)
    model.index.backup(tmp_path / "updated")
    stored = contents(tmp_path / "updated")
    assert b"secret" not in stored and bytes(model.snapshot.lists[0].shards[0].data) in stored
    with Index(tmp_path / "updated") as copy:
        model.verify(copy)

    model.begin_build()
    gone = [model.held[id] for id in model.some(10)]
    model.delete([each.id for each in gone])
    model.index.backup(tmp_path / "deleted")
    stored = contents(tmp_path / "deleted")
    for each in gone:
        traces = each.id.encode(), each.text.split()[0].encode(), each.vectors[0].tobytes()
        assert not any(trace in stored for trace in traces)
    with Index(tmp_path / "deleted") as copy:
        model.verify(copy)
        assert copy.store.snapshot.build is None
        assert sum(map(len, copy.store.snapshot.lists)) == copy.info()["listed_passages"] > 0
        assert len(list((tmp_path / "deleted").glob("*.latefold"))) == len(copy.store.snapshot.files())


def test_info_evaluate_and_tune_know_of_lists(tmp_path, capsys):
    model = Model(tmp_path)
    model.add(120)
    model.add(3)
    assert main(["info", str(tmp_path)]) == 0
    assert "listed passages  120" in capsys.readouterr().out
    assert evaluate(model.index, probes=20).recall > 0.8
    with pytest.raises(ValueError, match="120 of this index's 123 passages are searched by token lists"):
        tune(model.index)
    in_memory = Model()
    in_memory.add(120)
    assert in_memory.index.info()["bytes"] > sum(
        len(live.segment.data) for live in in_memory.snapshot.segments
    )


class Failing:
    """Raises at the nth creation of a file, or just before or just after the nth commit."""

    def __init__(self, monkeypatch, error):
        self.left, self._error = -1, error
        create, commit = WriteLock.create, Catalog.commit
        monkeypatch.setattr(WriteLock, "create", lambda lock: self._tick() or create(lock))
        monkeypatch.setattr(Catalog, "commit", lambda *all: self._tick() or commit(*all) or self._tick())

    def _tick(self):
        self.left -= 1
        if self.left == -1:
            raise self._error


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failure_anywhere_in_a_step_loses_nothing(tmp_path, monkeypatch, stepwise, error):
    model, failing = Model(tmp_path), Failing(monkeypatch, error)
    model.add(100)
    model.add(90)
    model.delete(model.some(2))
    model.update(model.some(2))
    failing.left = 3  # past the add's own file and commit
    last = [model.document(None) for _ in range(15)]
    model.held |= {each.id: each for each in last}
    with suppress(KeyboardInterrupt):
        model.index.put(last)
    failures = 0
    while model.listed < len(model.held):
        before = model.snapshot
        for at in itertools.count():
            failing.left = at
            with suppress(KeyboardInterrupt):
                model.step()
            failures += failing.left < 0
            model.verify(thorough=False)
            if model.snapshot is not before:
                break
    failing.left = -1
    assert failures >= 20
    model.verify()


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_bulk_load_that_fails_anywhere_changes_nothing(tmp_path, monkeypatch, error):
    model, failing = Model(tmp_path), Failing(monkeypatch, error)
    model.add(100)
    documents = [model.document(id) for id in model.some(10) + [None] * 90]
    for at in itertools.count():
        failing.left = at
        with pytest.raises(error):
            model.put(documents)
        if len(model.index) > 100:  # it failed just after the commit
            break
        model.verify(thorough=False)
    model.held |= {each.id: each for each in documents}
    assert at >= 8
    model.verify()


def mutations(data, rng):
    yield data[: rng.integers(len(data))]
    for size in (1, 4, 64, len(data) // 2):
        for fill in (rng.bytes(size), b"\xff" * size, b"\x7f" * size):
            start = int(rng.integers(len(data) - 24 - size))
            if (changed := data[:start] + fill + data[start + size :]) != data:
                yield changed


def replace_file(file, data):
    file.unlink()  # a mapped file must not change
    file.write_bytes(data)


def search_all(index, query):
    for options in ({}, {"where": {"odd": 1}}, {"candidates": 20}, {"k": 1000}):
        with suppress(DamagedIndexError):
            index.search(query, **options)


def test_damaged_lists_crash_nothing_and_are_found_and_built_again(tmp_path):
    model = Model(tmp_path)
    model.add(150)
    lists = model.snapshot.lists[0]
    for file in (tmp_path / each.name for each in lists.files):
        sound = file.read_bytes()
        for data in mutations(sound, model.rng):
            replace_file(file, data)
            with pytest.raises(DamagedIndexError, match=file.name), Index(tmp_path) as index:
                search_all(index, model.tokens())
                index.check()
        replace_file(file, sound)
    for at in range(2):  # the directory, and a shard
        name = model.snapshot.lists[0].files[at].name
        replace_file(tmp_path / name, (tmp_path / name).read_bytes()[:-1])
        model.index = Index(tmp_path, threads=1)
        model.index.bind_model({"name": "none"})
        model.index.optimize()
        model.verify()


def test_a_wrong_directory_under_a_good_checksum_is_found(tmp_path):
    model = Model(tmp_path)
    model.add(150)
    model.add(100)
    directory = model.snapshot.lists[0].directory
    file, sound = tmp_path / directory.name, bytes(directory.data)
    for name, array in directory.arrays.items():
        wrongs = [] if name == "head" else [None, array[:-1]]
        if name not in ("head", "sketches", "headers", "frames"):
            wrongs += [
                array * 0,
                array - 1,
                array * 1000,
                array + (np.arange(array.size) == 1).reshape(array.shape),
            ]
        for wrong in wrongs:
            if wrong is None or not np.array_equal(wrong, array):
                replace_file(file, sound)
                rewrite(file, {name: wrong})
                with Index(tmp_path) as index:
                    search_all(index, model.tokens())
                    if wrong is wrongs[-1] and name.endswith("_starts"):  # it may still be consistent
                        continue
                    with pytest.raises(DamagedIndexError, match=file.name):
                        index.check()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stage", ["plan", "groups", "parts", "runs", "shards", "manifest"])
def test_a_damaged_build_is_found_and_starts_again(tmp_path, stepwise, caplog, stage):
    model = Model(tmp_path / "sound")
    model.add(100)
    model.begin_build()
    while not getattr(model.snapshot.build, "runs" if stage == "manifest" else stage):
        model.step()
    build, model.folder = model.snapshot.build, shutil.copytree(model.folder, tmp_path / "damaged")
    if stage == "manifest":
        edit_manifest(model.folder, lambda manifest, _: manifest["build"][3].pop())
        (model.folder / build.parts[-1].name).unlink()
    else:
        file = getattr(build, stage) if stage in ("plan", "groups") else getattr(build, stage)[-1]
        data = bytes(file.data)
        replace_file(model.folder / file.name, b"\xff" * (len(data) // 2) + data[len(data) // 2 :])
        with pytest.raises(DamagedIndexError, match=file.name), Index(model.folder) as index:
            index.check()
    model.index = Index(model.folder, threads=1)
    model.settle()
    assert "built again" in caplog.text and model.listed == len(model.held)
    model.verify()
