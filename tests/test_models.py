"""Checkpoints that must be refused, windows, scripts that a model cannot read, and taking turns."""

import json
import threading

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_retriever import TEXTS, edit, save_plain, save_tiny
from test_server import serving
from test_server_load import until
from transformers import RobertaConfig, RobertaModel

from latefold import Retriever, models
from latefold.cli import main
from latefold.ingest.splitting import split

CHINESE = "退款将在五个工作日内退回您的银行卡。"


def change_weights(path, change):
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(change(weights), path, {"format": "pt"})


def save_stanford(folder):
    edit(save_plain(folder) / "config.json", lambda config: config | {"architectures": ["HF_ColBERT"]})
    change_weights(
        folder / "model.safetensors",
        lambda weights: (
            {f"bert.{key}": each for key, each in weights.items()} | {"linear.weight": torch.eye(16)}
        ),
    )
    return folder


def save_pylate(folder):
    """As PyLate saves a model whose last input was a query."""
    edit(save_tiny(folder) / "modules.json", lambda modules: modules[:2])
    saved = {"model_type": "ColBERT", "query_prefix": "", "query_length": 32, "document_length": 180}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(saved))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 31, "do_lower_case": false}')
    edit(folder / "tokenizer_config.json", lambda config: config | {"model_max_length": 31})
    return folder


@pytest.fixture(params=[save_stanford, save_pylate, save_tiny])
def checkpoint(request, tmp_path):
    return request.param(tmp_path / "model")


@pytest.fixture
def tiny(tmp_path):
    return save_tiny(tmp_path / "tiny")


def without(part):
    return lambda weights: {key: each for key, each in weights.items() if part not in key}


def narrowed(part):
    return lambda weights: {key: x[..., :8].clone() if part in key else x for key, x in weights.items()}


@pytest.mark.parametrize(
    "change",
    [
        without("query.weight"),
        without("LayerNorm.bias"),
        without("word_embeddings"),
        without("linear.weight"),
        narrowed("query.weight"),
        narrowed("linear.weight"),
        lambda weights: {key.replace("attention", "mixer"): each for key, each in weights.items()},
    ],
)
@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_a_missing_or_misshapen_weight_is_refused(checkpoint, change, runtime):
    for path in checkpoint.rglob("*.safetensors"):
        change_weights(path, change)
    with pytest.raises(ValueError, match="do not fit its configuration"):
        models.load(str(checkpoint), runtime=runtime)


def test_the_pooler_may_be_missing(checkpoint):
    whole = models.load(str(checkpoint))
    change_weights(checkpoint / "model.safetensors", without("pooler"))
    assert models.load(str(checkpoint)).settings == whole.settings


def test_custom_code_is_not_replaced_by_a_built_in_model(checkpoint):
    edit(checkpoint / "config.json", lambda config: config | {"auto_map": {"AutoModel": "a/b--c.Model"}})
    with pytest.raises(ValueError, match="custom code"):
        models.load(str(checkpoint))


def test_the_window_is_the_backbones(checkpoint):
    model = models.load(str(checkpoint))
    assert model.settings["document_length"] == 300
    [passage] = split("a " * 280, model.max_prefix)
    assert len(model.documents([passage])[0]) > 280
    assert len(model.queries(["a " * 490])[0]) > 490


def test_the_window_allows_for_robertas_unused_positions(tmp_path):
    folder = save_pylate(tmp_path / "model")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    RobertaModel(RobertaConfig(vocab_size=60, max_position_embeddings=66, **sizes)).save_pretrained(folder)
    model = models.load(str(folder))
    assert max(map(len, model.documents(list(split("a " * 200, model.max_prefix))))) == 64


def test_what_the_default_model_can_read():
    model = models.load(models.DEFAULT_MODEL)
    unread = [
        CHINESE,
        "如何申请退款",
        "中国的首都是哪里",
        "返金の方法を教えて",
        "ขอคืนเงินอย่างไร",
        "ገንዘብ ተመላሽ",
        "😀😀",
    ]
    read = [
        "What does 退款 mean?",
        "refund 😀😀😀😀😀😀😀",
        "Zürich's café",
        "如何安装 PostgreSQL",
        "Ω λ",
        "?",
    ]
    assert [text for text in unread + read if model.can_read(text)] == read


def test_an_unreadable_script_in_python(tiny, caplog):
    with Retriever(model=tiny) as retriever:
        retriever.add([*TEXTS, "mixed"], [*TEXTS.values(), "Refund is 退款 in Chinese 😀"])
        assert not caplog.messages
        retriever.add(["zh", "list"], [CHINESE, "苹果 香蕉"])
        retriever.add(["more"], ["猫 睡觉"])
        [notice] = caplog.messages
        assert "'zh' (and 1 more)" in notice and "lightonai/mLateOn" in notice
        assert retriever.get("zh").text == CHINESE
        assert retriever.search("refund 退款 😀")
        assert [hit.id for hit in retriever.search("香蕉", 1, hybrid=True)] == ["list"]
        found = retriever.search_many(["cat", "睡觉"], 2, hybrid=True)
        assert len(found[0]) == 2 and [hit.id for hit in found[1]] == ["more"]
        for hybrid in (False, True):
            with pytest.raises(ValueError, match="lightonai/mLateOn"):
                retriever.search("天气", hybrid=hybrid)
            with pytest.raises(ValueError, match="天气"):
                retriever.search_many(["cat", "天气"], hybrid=hybrid)


def test_an_unreadable_script_in_commands_and_over_http(tiny, tmp_path, capsys):
    (file := tmp_path / "zh.txt").write_text(CHINESE, "utf-8")
    assert main(["index", str(tmp_path / "index"), str(file), "--model", str(tiny)]) == 0
    assert capsys.readouterr().err.count("mLateOn") == 1
    assert main(["search", str(tmp_path / "index"), "退款"]) == 1
    assert "mLateOn" in capsys.readouterr().err
    with Retriever(tmp_path / "index") as retriever, serving(retriever) as client:
        added = client.post("/documents", json={"documents": [{"id": "zh", "text": CHINESE}]})
        refused = client.post("/search", json={"query": "退款"})
    assert "mLateOn" in added.json()["notice"]
    assert refused.status_code == 400 and "mLateOn" in refused.text
    assert str(tmp_path) not in added.text + refused.text


def test_on_torch_a_search_waits_for_one_batch_of_a_long_add(tiny, monkeypatch):
    with Retriever(model=tiny, runtime="torch") as retriever:
        retriever.add(list(TEXTS), TEXTS.values())
        backbone, tasks, explained = retriever.load_model()._backbone, [], []
        forward = backbone._model.forward
        searcher = threading.Thread(
            target=lambda: explained.extend(retriever.explain("cat", retriever.search("cat")))
        )

        def noted(features):
            tasks.append(task := "query" if threading.current_thread() is searcher else "document")
            if len(tasks) == 1:
                searcher.start()
                until(lambda: len(backbone._lock._queue) == 2)
            elif task == "document":
                searcher.join(60)  # the rest of the search needs no further turn
                assert len(explained) == 3
            return forward(features)

        monkeypatch.setattr(backbone._model, "forward", noted)
        retriever.add(["long"], ["word " * 2000])
    assert tasks[:3] == ["document", "query", "document"]
