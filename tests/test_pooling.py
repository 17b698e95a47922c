"""Pooled text: what is stored, what explains a hit, and what is not encoded again."""

import base64
from pathlib import Path

import numpy as np
import pytest
from test_cli import cli, write  # noqa: F401
from test_cli_rag import model  # noqa: F401
from test_custom_model import Complete
from test_server import serving

from latefold import Index, Passage, Retriever
from latefold.ingest.pooling import Groups, pool_passage

# ruff: noqa: F811 (pytest takes the imported fixtures by their names)

PETS = "cats dog Birds cat doggy bird catty dogs birdy"
FRUIT = "fig figs lime limes figgy limey"


class Stems(Complete):
    """Words that share their first three letters are close. A line is a passage, and `read` lists them."""

    def __init__(self):
        super().__init__()
        self.read = []

    def vector(self, word):
        vector = super().vector(word.lower()[:3]) + 0.3 * super().vector(word.lower())
        return vector / np.linalg.norm(vector)

    def max_prefix(self, text):
        return text.find("\n") + 1 or len(text)

    def documents(self, texts):
        self.read += texts
        return self.queries(texts)


def matched(retriever, query):
    [hit] = retriever.search(query, 1)
    [alignments] = retriever.explain(query, [hit])
    assert sum(each.score for each in alignments) == pytest.approx(hit.score, abs=0.02)
    assert [each.share * hit.score for each in alignments] == pytest.approx(
        [each.score for each in alignments], abs=0.02
    )
    return [hit.text[slice(*each.text_span)] for each in alignments]


@pytest.mark.parametrize(("factor", "sizes"), [(2, [4, 3, 1]), (3, [3, 2, 1])])
def test_explanations_name_the_words_that_matched(tmp_path, factor, sizes):
    with Retriever(tmp_path, model=Stems(), pool=factor) as retriever:
        retriever.add(["a"], [f"{PETS}\n{FRUIT}\nalone"])
    with Retriever(tmp_path, model=Stems()) as retriever:
        retriever.index.optimize()
        assert retriever.pool == factor
        assert [len(each.vectors) for each in retriever.get("a").passages] == sizes
        for line in PETS, FRUIT, "alone":
            assert matched(retriever, line.lower()) == line.split()
        assert [word.lower()[:3] for word in matched(retriever, "birdsong catnip")] == ["bir", "cat"]


@pytest.mark.parametrize("count", [1, 2, 7, 300, 4500])
def test_each_vector_is_the_mean_of_its_tokens_at_their_length(count):
    tokens = np.random.default_rng(count).normal(size=(count, 8)).astype(np.float32)
    passage = pool_passage(Passage(tokens), 3)
    groups = list(Groups.of(passage).members(passage.vectors, range(len(passage.vectors))))
    assert len(groups) == max(count // 3, 1)
    assert sorted(token for group in groups for token in group) == list(range(count))
    for vector, group in zip(passage.vectors, groups, strict=True):
        total, length = tokens[group].sum(axis=0), np.linalg.norm(tokens[group], axis=1).mean()
        np.testing.assert_allclose(vector, total / np.linalg.norm(total) * length, atol=1e-4)


def test_of_merged_words_the_closest_is_named_however_it_is_spelled():
    class Synonyms(Stems):
        def vector(self, word):
            return super().vector({"doctor": "physician", "auto": "car", "big": "large"}.get(word, word))

    with Retriever(model=Synonyms(), pool=3) as retriever:
        retriever.add(["a"], ["large physician car"])
        assert len(retriever.get("a").vectors) == 1
        assert matched(retriever, "doctor auto big") == ["physician", "car", "large"]


def test_stored_passages_are_not_encoded_or_pooled_again(tmp_path):
    stems, file = Stems(), tmp_path / "a.txt"
    with Retriever(model=stems, pool=3) as retriever:
        file.write_text(f"{PETS}\n")
        retriever.sync([tmp_path])
        file.write_text(f"{FRUIT}\n{PETS}\n")
        retriever.sync([tmp_path])
        moved = str(file.rename(tmp_path / "b.txt"))
        assert retriever.sync([tmp_path]).moved == 1
        text = retriever.get(moved).text
        assert [retriever.add([moved], [text], metadata=[{"n": 1}]) for _ in range(2)] == [1, 0]
        assert stems.read == [f"{PETS}\n", f"{FRUIT}\n"]
        assert len(retriever.get(moved).vectors) == 5
        assert matched(retriever, PETS) == PETS.split()
        assert retriever.rerank("cat", [PETS])[0][1] == pytest.approx(1)


def test_the_first_add_fixes_the_factor(tmp_path):
    with Retriever(tmp_path, model=Stems(), pool=2) as late, Retriever(tmp_path, model=Stems()) as first:
        first.add(["a"], [PETS])
        with pytest.raises(ValueError, match="built with pool 1, not 2"):
            late.add(["b"], [FRUIT])
        assert len(first) == 1
    with pytest.raises(ValueError, match="built with pool 1, not 3"):
        Retriever(tmp_path, model=Stems(), pool=3)


def test_the_server_pools_and_a_copied_document_explains_alike():
    with Retriever(model=Stems(), pool=3) as retriever, serving(retriever) as client:

        def spans(document):
            assert client.post("/documents", json={"documents": [document]}).json() == {"added": 1}
            [hit] = client.post("/search", json={"query": "dogs cat", "explain": True}).json()["hits"]
            return [each["text_span"] and PETS[slice(*each["text_span"])] for each in hit["explanation"]]

        assert spans({"id": "a", "text": PETS}) == ["dogs", "cat"]
        copy = client.get("/documents", params={"id": "a", "vectors": True}).json()
        assert copy["passages"][0]["tokens"] == 3 and spans(copy) == ["dogs", "cat"]
        cut = base64.b64decode(copy["passages"][0]["attachment"])[:-1]
        copy["passages"][0]["attachment"] = base64.b64encode(cut).decode()
        assert spans(copy) == [None, None]


def test_an_export_is_pooled_anew_and_code_is_still_not_markdown(cli, model):
    def passages(location, name):
        with Index(location) as index:
            return index.get(str(Path("d", name).resolve())).passages

    for name in "code.py", "notes.md":
        write(f"d/{name}", f"# cats\n\nthe {name} of a cat\n")
    cli("index", "ix", "d", "--model", model)
    cli("export", "ix", "all.jsonl")
    cli("index", "half", "all.jsonl", "--model", model, "--pool", "2")
    for name, headings in {"code.py": (), "notes.md": ("cats",)}.items():
        [whole], [half] = passages("ix", name), passages("half", name)
        assert (half.headings, len(half.vectors)) == (headings, len(whole.vectors) // 2)
    assert "pool 2" in cli("info", "half")
    assert "built with pool 2, not 3" in cli("index", "half", "d", "--pool", "3", status=1)


def test_ready_vectors_are_left_whole_beside_pooled_text(tmp_path):
    stems = Stems()
    vectors = np.array(stems.queries([FRUIT])[0], np.float32)
    np.savez(tmp_path / "ready.npz", tokens=vectors, offsets=[0, 6], document_ids=["ready"])
    (tmp_path / "a.txt").write_text(PETS)
    with Retriever(model=stems, pool=3) as retriever:
        [warning] = retriever.sync([tmp_path / "ready.npz", tmp_path / "a.txt"]).warnings
        assert "ready.npz, are not pooled" in warning
        assert [len(retriever.get(id).vectors) for id in ("ready", str(tmp_path / "a.txt"))] == [6, 3]
