import json
import shutil
import string

import numpy as np
import pytest
import torch
from sentence_transformers import MultiVectorEncoder
from transformers import BertConfig, BertModel, BertTokenizer

from latefold import Index, Retriever, models
from latefold.cli import main
from latefold.ingest.splitting import split

TEXTS = {
    "sso": "The Pro plan includes single sign-on with SAML.",
    "refund": "Refunds reach your card within five days.",
    "cat": "A cat sleeps for most of the day.",
}


def save_plain(folder):
    """A tiny untrained BERT that spells every word out."""
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    BertTokenizer({token: i for i, token in enumerate(vocabulary)}).save_pretrained(folder)
    return folder


def save_tiny(folder, seed=0):
    torch.manual_seed(seed)
    MultiVectorEncoder(str(save_plain(folder.with_name("plain")))).save(str(folder), create_model_card=False)
    return folder


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.fixture
def tiny(tmp_path):
    return save_tiny(tmp_path / "tiny")


@pytest.fixture(scope="module")
def colbert():
    return models.load(models.DEFAULT_MODEL)


@pytest.fixture
def retriever(tmp_path):
    with Retriever(tmp_path / "index") as retriever:
        retriever.add(list(TEXTS), TEXTS.values(), metadata=[{"n": n} for n in range(3)])
        yield retriever


def test_finds_by_meaning_with_the_models_own_score(retriever, colbert):
    queries = ["how do I get my money back?", "feline rest"]
    hits = retriever.search(queries[0])
    assert (hits[0].id, hits[0].text, hits[0].metadata) == ("refund", TEXTS["refund"], {"n": 1})
    [query], [document] = colbert.queries(queries[:1]), colbert.documents([TEXTS["refund"]])
    assert hits[0].score == pytest.approx((query @ document.T).max(axis=1).sum(), rel=0.02)
    assert [hits[0].id for hits in retriever.search_many(queries, k=1)] == ["refund", "cat"]
    assert [hit.id for hit in retriever.search(queries[0], where={"n": 2})] == ["cat"]


def test_a_long_text_is_found_once_by_its_last_words(retriever):
    text = "The weather was mild all week. " * 50 + "The vault's password is marzipan."
    retriever.add(["diary"], [text])
    hits = retriever.search("what is the password of the vault?")
    assert (len(hits), hits[0].id, hits[0].passage) == (4, "diary", 1)
    assert "marzipan" in hits[0].text
    assert retriever.get("diary").text == text


@pytest.mark.parametrize(
    "text", ["word " * 297, "word " * 298, "qzx" * 30 + " qzxj" * 400, "\u5b57\u8a9e" * 400, "a,b;" * 400]
)
def test_the_model_reads_every_passage_to_its_end(colbert, text):
    passages = list(split(text, colbert.max_prefix))
    lengths = [len(colbert._tokenizer.encode(passage, "document", 10_000).ids) for passage in passages]
    assert "".join(passages) == text
    assert max(lengths) <= colbert.settings["document_length"] == 300
    assert (len(passages) == 1) == (text == "word " * 297)


def test_a_query_is_encoded_whole_or_refused(colbert):
    assert [len(query) for query in colbert.queries(["cat", "cat " * 60])] == [32, 63]
    with pytest.raises(ValueError, match="longer than the 512 tokens"):
        colbert.queries(["cat " * 510])


def test_explain_gives_spans_and_shares(retriever):
    query = "Does Pro have SAML?"
    [hit] = retriever.search(query, k=1)
    [alignments] = retriever.explain(query, [hit])
    pairs = {
        query[slice(*each.query_span)]: hit.text[slice(*each.text_span)]
        for each in alignments
        if each.query_span and each.text_span
    }
    assert {"Pro": "Pro", "SAM": "SAM"}.items() <= pairs.items()
    assert sum(each.share for each in alignments) == pytest.approx(1, abs=1e-4)
    assert sum(each.score for each in alignments) == pytest.approx(hit.score, rel=0.02)


def test_unchanged_texts_need_no_model(retriever, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, Retriever(tmp_path / "index") as again:
        patch.delattr(models, "load")
        assert again.add(list(TEXTS), TEXTS.values(), metadata=[{"n": n} for n in range(3)]) == 0
        assert again.add(list(TEXTS), TEXTS.values(), metadata=[{"n": 0}, {"n": True}, {"n": 5}]) == 2
    assert retriever.get("cat").metadata == {"n": 5}
    assert retriever.add(["sso"], ["Gone."], metadata=[{"n": 0}]) == 1
    assert retriever.get("sso").text == "Gone."


@pytest.mark.parametrize(
    ("ids", "texts", "message"),
    [
        (["new", "b"], ["Fine.", " \n"], "document 'b' is empty"),
        (["new", "b"], ["Fine.", None], "document 'b' is NoneType"),
        (["new", "b"], ["Fine.", "a\ud83d"], "document 'b' has invalid Unicode"),
        (["new", "new"], ["Fine.", "Too."], "'new' is given twice"),
        (["new", 7], ["Fine.", "Too."], "7"),
        (["new", "b"], ["Fine."], "texts"),
        (["new", "b"], "ab", "single str"),
    ],
)
def test_bad_input_changes_nothing(retriever, ids, texts, message):
    with pytest.raises(ValueError, match=message):
        retriever.add(ids, texts)
    assert sorted(retriever.index.ids()) == sorted(TEXTS)


def test_indexing_a_file_with_new_metadata_needs_no_model(tiny, tmp_path, monkeypatch):
    index, path = str(tmp_path / "index"), tmp_path / "a.jsonl"
    path.write_text(json.dumps({"id": "a", "text": "cats", "acl": "old"}))
    assert main(["index", index, str(path), "--model", str(tiny)]) == 0
    path.write_text(json.dumps({"id": "a", "text": "cats", "acl": "new"}))
    monkeypatch.delattr(models, "load")
    assert main(["index", index, str(path)]) == 0
    with Index(index) as stored:
        assert stored.get("a").metadata["acl"] == "new"


def test_generators_stream_through_many_buffers(tiny, monkeypatch):
    monkeypatch.setattr("latefold.ingest.intake._BUFFER", 500)
    texts = {f"d{n}": f"{letter} " * (20 * n + 1) for n, letter in enumerate(string.ascii_lowercase)}
    done = []
    with Retriever(model=tiny) as retriever:
        assert retriever.add(iter(texts), iter(texts.values()), progress=done.append) == 26
        assert {id: retriever.get(id).text for id in texts} == texts
    assert sum(done) == sum(map(len, texts.values()))


def test_a_generator_may_reuse_one_dictionary_for_metadata(tiny):
    def metadata(entry):
        for n in range(3):
            entry["n"] = n
            yield entry

    with Retriever(model=tiny) as retriever:
        retriever.add(list(TEXTS), TEXTS.values(), metadata=metadata({}))
        assert [retriever.get(id).metadata for id in TEXTS] == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_stored_texts_are_looked_up_many_to_a_request(tiny, monkeypatch):
    ids, requests = [str(n) for n in range(600)], []
    with Retriever(model=tiny) as retriever:
        retriever.add(ids, ["a"] * 600)
        get = retriever.index.store.get
        monkeypatch.setattr(retriever.index.store, "get", lambda *given: requests.append(1) or get(*given))
        assert retriever.add(ids, ["a"] * 599 + ["b"]) == 1 and len(requests) <= 5


def test_an_index_keeps_to_its_model(tiny, tmp_path):
    folder = tmp_path / "index"
    with Retriever(folder, model=tiny) as retriever:
        retriever.add(["a"], ["some words"])
    for model in (None, shutil.copytree(tiny, tmp_path / "copy")):
        with Retriever(folder, model=model) as retriever:
            assert retriever.search("words")[0].id == "a"
    for model in (models.DEFAULT_MODEL, save_tiny(tmp_path / "other", seed=1)):
        with pytest.raises(ValueError, match=r"built with the model .*tiny"):
            Retriever(folder, model=model)
    save_tiny(tiny, seed=2)
    with Retriever(folder) as retriever, pytest.raises(ValueError, match="has changed"):
        retriever.search("words")


def test_the_model_of_bare_vectors_is_never_guessed(tmp_path):
    with Index(tmp_path) as index:
        index.add(["a"], [np.ones((2, 128))])
    with Retriever(tmp_path) as retriever, pytest.raises(ValueError, match="name the model"):
        retriever.search("words")


def test_an_untrained_projection_is_refused(tmp_path):
    with pytest.raises(ValueError, match="untrained projection"):
        models.load(str(save_plain(tmp_path)))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("modules.json", lambda modules: [{**modules[0], "type": "custom.Transformer"}, *modules[1:]]),
        ("config.json", lambda c: {**c, "model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}),
        ("sentence_bert_config.json", lambda config: {**config, "model_kwargs": {"weights_only": False}}),
    ],
)
def test_a_model_named_by_an_index_runs_no_code(tiny, tmp_path, file, change):
    with Retriever(tmp_path / "index", model=tiny) as retriever:
        retriever.add(["a"], ["some words"])
    (tiny / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(tiny / file, change)
    with Retriever(tmp_path / "index") as retriever, pytest.raises(ValueError, match=r"not run|custom code"):
        retriever.search("words")
    assert not (tmp_path / "ran").exists()


def test_a_config_cannot_choose_the_attention_code(tiny):
    edit(tiny / "config.json", lambda config: {**config, "attn_implementation": "no_such_code"})
    assert models.load(str(tiny), runtime="torch")._backbone._model[0].config._attn_implementation == "sdpa"
