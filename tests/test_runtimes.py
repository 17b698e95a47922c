"""ONNX Runtime and torch against sentence-transformers, and the cache of converted models."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import text_models
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from sentence_transformers import MultiVectorEncoder
from test_retriever import TEXTS, edit
from test_server_load import until
from text_models import bert, electra, modern_bert, pylate, stanford, xlm_roberta

from latefold import Document, Index, Passage, Retriever, models
from latefold.models import torch_runtime
from latefold.models.base import PROBE, fingerprint
from latefold.models.onnx_runtime import conversion

QUERIES = ["the cat?", "a dog, no?", "Why is THE sky blue, and the sea too, at noon in June?"]
DOCUMENTS = [
    "The cat.",
    "The dog.",
    "  Zürich's café,\tthe 猫 x-ray!\n\n<pad> [SEP]  [MASK] a\x1fb\xa0c ",
    "the quick brown fox, " * 13,
]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "latefold" / "models"


@pytest.fixture
def tiny(tmp_path, cache):
    return str(stanford(tmp_path / "model", bert))


class Oracle:
    """sentence-transformers in float32, set to cut no query."""

    def __init__(self, name):
        options = {"model_kwargs": {"dtype": torch.float32}, "processor_kwargs": {"model_max_length": 512}}
        self.model = MultiVectorEncoder(name, device="cpu", **options)
        first = self.model[0]
        first.query_length, first.document_length = 512, 300
        first.query_expansion = first.query_expansion and first.query_expansion | {"strategy": "min"}

    def vectors(self, texts, task):
        return [getattr(self.model, f"encode_{task}")(text).numpy() for text in texts]

    def spans(self, text, task):
        prompt, options = self.model.prompts[task] or "", {"text": {"return_offsets_mapping": True}}
        features = self.model.preprocess([text], prompt=prompt, task=task, processing_kwargs=options)
        offsets = (features["offset_mapping"][0] - len(prompt)).tolist()
        spans = {i: (max(start, 0), end) for i, (start, end) in enumerate(offsets) if end > 0}
        [mask] = (module for module in self.model if type(module).__name__ == "MultiVectorMask")
        return [spans.get(i) for i, kept in enumerate(mask(features, task=task)["attention_mask"][0]) if kept]

    def cosines(self, model, queries=QUERIES, documents=DOCUMENTS):
        """Of each token's vector to the model's, once their shapes, lengths and spans are seen to agree."""
        for texts, task in ((queries, "query"), (documents, "document")):
            assert list(map(list, model.spans(texts, task))) == [self.spans(text, task) for text in texts]
        ours = model.queries(queries) + model.documents(documents)
        theirs = self.vectors(queries, "query") + self.vectors(documents, "document")
        assert [each.shape for each in ours] == [each.shape for each in theirs]
        assert np.linalg.norm(np.concatenate(ours), axis=1) == pytest.approx(1, abs=0.01)
        return (np.concatenate(ours) * np.concatenate(theirs)).sum(axis=1)


def python(program, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("family", [bert, xlm_roberta, modern_bert])
@pytest.mark.parametrize("layout", [stanford, pylate, text_models.sentence_transformers])
def test_every_family_and_layout_on_every_runtime(tmp_path, cache, monkeypatch, family, layout):
    monkeypatch.setattr(torch_runtime, "_dtype", lambda: torch.float32)
    folder = str(layout(tmp_path / "model", family))
    oracle = Oracle(folder)
    for runtime in ("onnx-float32", "torch"):
        assert oracle.cosines(models.load(folder, runtime=runtime)).min() > 0.99999
    model = models.load(folder, runtime="onnx")
    assert model.runtime == "onnx" and oracle.cosines(model).mean() > 0.995
    assert model.matches({"fingerprint": fingerprint(oracle.vectors([PROBE], "query")[0])})
    for encode, texts in ((model.queries, [*QUERIES, "the dog?"]), (model.documents, DOCUMENTS)):
        for text, vectors in zip(texts, encode(texts), strict=True):
            np.testing.assert_allclose(encode([text])[0], vectors, atol=1e-5)


def test_colbertv2_in_int8():
    model, oracle = models.load(models.DEFAULT_MODEL, runtime="onnx"), Oracle(models.DEFAULT_MODEL)
    assert model.runtime == "onnx"
    assert oracle.cosines(model, QUERIES, [*TEXTS.values(), DOCUMENTS[2]]).mean() > 0.995
    probed = fingerprint(oracle.vectors([PROBE], "query")[0])
    assert model.settings["fingerprint"] == pytest.approx(probed, abs=2e-4)
    texts = ["a cat sat", "a dog ran", "the cow ate"]
    for encode in (model.queries, model.documents):
        np.testing.assert_allclose(encode(texts)[1], encode(texts[1:2])[0], atol=1e-5)


def older_pylate(folder):
    edit(pylate(folder, bert) / "config_sentence_transformers.json", lambda saved: {"query_prefix": "[Q] "})


def older_modern_bert(folder):
    newer = ("layer_types", "rope_parameters")
    older = {"global_rope_theta": 50.0, "local_rope_theta": 5.0, "global_attn_every_n_layers": 2}
    pylate(folder, modern_bert, do_query_expansion=False, prompts={"query": "find "})
    edit(folder / "config.json", lambda config: {k: v for k, v in config.items() if k not in newer} | older)


def only_a_vocabulary(folder):
    words = json.loads((stanford(folder, bert) / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(words, key=words.get)))
    for file in ("tokenizer.json", "tokenizer_config.json", "artifact.metadata"):
        (folder / file).unlink()


def older_xlm_roberta(folder):
    """Its file would keep a token for a space that ends a text, which transformers does not."""
    steps = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    edit(pylate(folder, xlm_roberta) / "tokenizer.json", lambda saved: saved | {"pre_tokenizer": steps})


def no_special_tokens(folder):
    options = {"processing_kwargs": {"text": {"add_special_tokens": False}}}
    edit(pylate(folder, bert) / "sentence_bert_config.json", lambda saved: saved | options)


def sharded(folder):
    weights = load_file(pylate(folder, bert) / "model.safetensors")
    places = {key: f"part{n % 2}.safetensors" for n, key in enumerate(weights)}
    for file in set(places.values()):
        save_file({key: weights[key] for key in weights if places[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "model.safetensors").unlink()


def float16(folder):
    stanford(folder, bert, torch.float16)


def bfloat16(folder):
    stanford(folder, modern_bert, torch.bfloat16)


@pytest.mark.parametrize(
    "save",
    [
        older_pylate,
        older_modern_bert,
        older_xlm_roberta,
        only_a_vocabulary,
        no_special_tokens,
        sharded,
        float16,
        bfloat16,
    ],
)
def test_other_ways_to_save_a_model(tmp_path, cache, save):
    save(folder := tmp_path / "model")
    oracle = Oracle(str(folder))
    oracle.model.float()
    assert oracle.cosines(models.load(str(folder), runtime="onnx-float32")).min() > 0.99999


def test_padded_batches_give_the_same_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_runtime, "_dtype", lambda: torch.float32)
    model = models.load(folder := str(stanford(tmp_path, xlm_roberta)), runtime="torch")
    model._backbone.pads, model._backbone.batch_tokens = True, 10_000  # as on a GPU
    assert Oracle(folder).cosines(model).min() > 0.99999


def test_a_layer_that_int8_would_harm_runs_in_float(tiny):
    """One of its channels drowns the others, though the next layer ignores it."""
    weights = load_file(path := f"{tiny}/model.safetensors")
    for layer in range(3):
        weights[f"bert.encoder.layer.{layer}.intermediate.dense.bias"][0] = 1e4
        weights[f"bert.encoder.layer.{layer}.output.dense.weight"][:, 0] = 0
    save_file(weights, path)
    model = models.load(tiny, runtime="onnx")
    assert model.runtime == "onnx" and Oracle(tiny).cosines(model).mean() > 0.995


def test_a_model_that_int8_would_harm_runs_in_float(tiny):
    """Its attention is so sharp that rounding changes which token wins."""
    weights = load_file(path := f"{tiny}/model.safetensors")
    save_file({key: x * (40 if ".self." in key else 1) for key, x in weights.items()}, path)
    model = models.load(tiny, runtime="onnx")
    assert model.runtime == "onnx-float32" and Oracle(tiny).cosines(model).mean() > 0.9999


def test_choosing_the_runtime(tiny, tmp_path, monkeypatch):
    other = str(stanford(tmp_path / "electra", electra))
    monkeypatch.setattr(torch_runtime, "has_gpu", lambda: False)
    assert (models.load(tiny).runtime, models.load(other).runtime) == ("onnx", "torch")
    assert Oracle(other).cosines(models.load(other)).mean() > 0.995
    with pytest.raises(ValueError, match="its architecture is 'electra'"):
        models.load(other, runtime="onnx")
    monkeypatch.setattr(torch_runtime, "has_gpu", lambda: True)
    assert models.load(tiny).runtime == "torch"
    monkeypatch.setenv("LATEFOLD_RUNTIME", "onnx-float32")
    assert (models.load(tiny).runtime, models.load(tiny, runtime="onnx").runtime) == ("onnx-float32", "onnx")
    with pytest.raises(ValueError, match="runtime is 'gpu'"):
        Retriever(runtime="gpu")


def test_an_index_made_with_sentence_transformers_moves_between_runtimes(tiny, tmp_path):
    oracle, text = Oracle(tiny), "Well, the cat sleeps."
    probed = fingerprint(oracle.vectors([PROBE], "query")[0])
    with Index(tmp_path / "index") as index:
        index.bind_model({"name": tiny, "revision": None, "document_length": 300, "fingerprint": probed})
        index.put([Document("old", [Passage(oracle.vectors([text], "document")[0], text)])])
    [query], [document] = oracle.vectors(["cat"], "query"), oracle.vectors([text], "document")
    for runtime in ("onnx", "torch", "onnx-float32"):
        with Retriever(tmp_path / "index", runtime=runtime) as retriever:
            retriever.add([runtime], [text])
            scores = [hit.score for hit in retriever.search("cat")]
            assert scores == pytest.approx(
                [(query @ document.T).max(axis=1).sum()] * len(retriever), rel=0.02
            )


WITHOUT_TORCH = """
import os, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "sentence_transformers"]))
import latefold
with latefold.Retriever(model=sys.argv[1]) as retriever:
    retriever.add(["a", "b"], ["The cat sleeps.", "A dog barks."])
    hits = retriever.search("The cat sleeps.")
    print(len(retriever.explain("cat", hits)), os.environ["ORT_DISABLE_TELEMETRY"])
try:
    latefold.Retriever(model=sys.argv[2]).load_model()
except ImportError as error:
    print(error)
"""


def test_two_processes_without_torch_share_one_conversion(tiny, tmp_path, cache):
    other = stanford(tmp_path / "electra", electra)
    for process in [python(WITHOUT_TORCH, tiny, other) for _ in range(2)]:
        found, refusal = process.communicate()[0].splitlines()
        assert found == "2 1" and "needs the 'torch' extra, since its architecture is 'electra'" in refusal
    assert sum(path.is_dir() for path in cache.iterdir()) == 1


def test_a_cached_model_needs_no_network_and_few_imports():
    models.load(models.DEFAULT_MODEL, runtime="onnx")
    program = """
import sys
from latefold import models
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event))
print(models.load(models.DEFAULT_MODEL, runtime="onnx").queries(["cat"])[0].shape)
print({"torch", "onnx", "safetensors", "huggingface_hub.file_download"} & set(sys.modules))
"""
    assert python(program).communicate()[0].splitlines() == ["(32, 128)", "set()"]


def test_a_conversion_is_kept_until_the_weights_change(tiny, tmp_path, monkeypatch):
    [before] = models.load(tiny, runtime="onnx").queries(["cat"])
    with monkeypatch.context() as patch:
        patch.delattr(conversion, "convert")
        models.load(str(shutil.copytree(tiny, tmp_path / "copy")), runtime="onnx")
    weights = load_file(path := f"{tiny}/model.safetensors")
    save_file(weights | {"linear.weight": -weights["linear.weight"]}, path)
    np.testing.assert_allclose(models.load(tiny, runtime="onnx").queries(["cat"])[0], -before, atol=1e-6)


def test_a_damaged_or_cleared_cache_is_made_again(tiny, cache):
    [expected] = models.load(tiny, runtime="onnx").queries(["cat"])
    for path in sorted(cache.glob("*/*")):
        for damage in (path.read_bytes()[:-64] + b"\x7f" * 64, b"[1]"):
            path.write_bytes(damage)
            assert np.array_equal(models.load(tiny, runtime="onnx").queries(["cat"])[0], expected)
    model = models.load(tiny, runtime="onnx")
    shutil.rmtree(cache)
    assert np.array_equal(model.queries(["cat"])[0], expected)


def test_a_cache_that_cannot_be_written(tiny, tmp_path):
    (tmp_path / "cache").write_text("Not a folder, which stops even root.")
    assert models.load(tiny, runtime="onnx").queries(["cat"])[0].shape == (24, 24)


def test_a_query_does_not_wait_for_an_add_that_has_every_thread_busy(tiny, monkeypatch):
    with Retriever(model=tiny, runtime="onnx", threads=3) as retriever:
        retriever.add(["a"], ["The cat."])
        backbone, workers, hits = retriever.load_model()._backbone, set(), []
        run, together = backbone.run, threading.Barrier(3, lambda: hits.extend(retriever.search("cat")), 60)

        def held(batch, threads):
            if threads == 1 and threading.get_ident() not in workers:
                workers.add(threading.get_ident())
                together.wait()
            return run(batch, threads)

        monkeypatch.setattr(backbone, "run", held)
        retriever.add(["long"], ["word " * 2000])
    assert len(workers) == 3 and [hit.id for hit in hits] == ["a"]


def test_a_forked_child_encodes(tiny):
    model = models.load(tiny, runtime="onnx", threads=2)
    expected = model.queries(["cat"]) + model.documents(DOCUMENTS)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            found = model.queries(["cat"]) + model.documents(DOCUMENTS)
            model._backbone._sessions.clear()  # as on exit
            os._exit(not all(map(np.array_equal, found, expected)))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_passage_length_is_fixed_by_the_first_add(tmp_path, cache):
    folder = pylate(tmp_path / "model", modern_bert)
    with Retriever(tmp_path / "index", model=folder, passage_length=1024) as retriever:
        retriever.add(["a"], ["a" * 1500])
    with Retriever(tmp_path / "index") as retriever:
        retriever.add(["b"], ["b" * 1500])
        assert [len(retriever.get(id).passages[0].vectors) for id in "ab"] == [1024, 1024]
    with pytest.raises(ValueError, match="built with passage_length 1024, not 100"):
        Retriever(tmp_path / "index", passage_length=100)
    with (
        Retriever(model=folder, passage_length=1025) as retriever,
        pytest.raises(ValueError, match="most 1024"),
    ):
        retriever.add(["a"], ["a"])
    for length in (3, 100.5, "100"):
        with pytest.raises(ValueError, match="passage_length"):
            Retriever(passage_length=length)


def test_a_lora_adapter_is_refused_with_a_model_that_loads(tmp_path):
    (tmp_path / "adapter_config.json").write_text(
        '{"base_model_name_or_path": "vidore/colpaligemma-3b-pt-448-base"}'
    )
    with pytest.raises(ValueError, match=r"LoRA adapter.*vidore/colpali-v1\.3-hf"):
        models.load(str(tmp_path))


def test_an_add_that_fails_cancels_its_queued_batches(tiny, monkeypatch):
    with Retriever(model=tiny, runtime="onnx", threads=1) as retriever:
        model, batches, ran = retriever.load_model(), [], []
        submit, run = model._submit, model._backbone.run

        def held(batch, threads):
            if ran:
                until(lambda: batches and batches[-1][1].cancelled())
            ran.append(batch)
            return run(batch, threads)

        monkeypatch.setattr(model, "_submit", lambda *given: batches.extend(submit(*given)) or batches)
        monkeypatch.setattr(model._backbone, "run", held)
        with pytest.raises(ZeroDivisionError):
            retriever.add(["long"], ["word " * 2000], progress=lambda _: 1 / 0)
        assert len(ran) <= 2 < len(batches) and len(retriever) == 0
