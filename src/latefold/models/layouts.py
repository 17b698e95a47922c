"""Read Stanford's, PyLate's and sentence-transformers' layouts, and refuse what is unsafe or untrained.

Each rule here is the one that sentence-transformers follows, which the tests check.
"""

import re
import string
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from .checkpoints import DEFAULT_MODEL, PAGE_MODEL, Checkpoint

_ARCHITECTURES = {"HF_ColBERT", "ColPaliForRetrieval", "ColQwen2ForRetrieval"}
# These number their positions from just past the padding token's id.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "xmod", "mpnet", "longformer"}
_USUAL_WINDOW = 512
_MODULE = re.compile(r"(sentence_transformers|pylate)(\.\w+)*\.(Transformer|Dense|MultiVectorMask|Normalize)")
_OPTION_FILES = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_PYLATE_KEYS = {
    *("query_prefix", "query_length", "do_query_expansion", "attend_to_expansion_tokens"),
    *("document_prefix", "document_length", "skiplist_words", "attend_to_mask_tokens"),
}
_PUNCTUATION = {"skiplist_words": list(string.punctuation)}

Json = dict[str, Any]


class Module(NamedTuple):
    """A step after the backbone, by sentence-transformers' name and options for it."""

    kind: str  # "Dense", "MultiVectorMask" or "Normalize"
    folder: str
    options: Json


_NORMALIZE = Module("Normalize", "", {"module_input_name": "token_embeddings"})


class Layout(NamedTuple):
    """How a text model turns text into vectors, whichever library saved it."""

    config: Json  # the backbone's config.json
    options: Json  # those of sentence-transformers' Transformer module
    prompts: dict[str, str]  # what goes before a "query" and a "document"
    markers: list[str]  # the prefixes, such as "[Q] ", that must each become one token
    expansion: Json | None  # a short query is padded to `length` with `token`, to which others may `attend`
    modules: list[Module]
    truncate_dim: int | None = None

    @property
    def window(self) -> int:
        """How many tokens the model reads.

        The saved `max_seq_length` does not tell: PyLate leaves there the length of whatever it encoded last.
        """
        if (positions := self.config.get("max_position_embeddings") or 0) <= 0:
            return _USUAL_WINDOW
        offset = self.config.get("model_type") in _OFFSET_POSITIONS
        return int(positions - (self.config.get("pad_token_id", 1) + 1 if offset else 0))


def vet(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint that was not trained for MaxSim, or that wants a say in what code runs."""
    name, read = checkpoint.name, checkpoint.read
    if checkpoint.find("adapter_config.json"):
        raise ValueError(
            f"{name!r} is a LoRA adapter, which latefold does not load; use a model with merged weights, "
            f"such as {PAGE_MODEL!r} or 'vidore/colqwen2-v1.0-hf' for pages"
        )
    if modules := read("modules.json"):
        saved = read("config_sentence_transformers.json")
        trained = saved.get("model_type") in ("ColBERT", "MultiVectorEncoder") or (
            "query_prefix" in saved and any(module["type"].endswith(".Dense") for module in modules)
        )
    else:
        trained = not _ARCHITECTURES.isdisjoint(read("config.json").get("architectures") or ())
    if not trained:
        raise ValueError(
            f"{name!r} is not a ColBERT- or ColPali-style model, and would get an untrained projection; "
            f"use one such as {DEFAULT_MODEL!r}, or {PAGE_MODEL!r} for pages"
        )

    # If its `model_type` is also a built-in one, that would silently run in its place.
    for file in ("config.json", "tokenizer_config.json"):
        if read(checkpoint.backbone_file(file)).get("auto_map"):
            raise ValueError(
                f"{name!r} needs custom code (auto_map in its {file}), which latefold does not run; "
                "use another model, or load it yourself and pass it as a latefold.Model"
            )

    for module in modules:
        if not _MODULE.fullmatch(module["type"]):
            raise ValueError(f"{name!r} needs the module {module['type']!r}, which latefold does not run")
        # These would go to the loader, where they can turn on pickles and downloaded kernels.
        options = _options(checkpoint, module["path"]) if module["type"].endswith(".Transformer") else {}
        for key, value in options.items():
            if value and (key in ("model_args", "model_kwargs") or "kernel" in key):
                raise ValueError(
                    f"{name!r} sets its own loading options ({key}), which latefold does not run"
                )


def read_layout(checkpoint: Checkpoint) -> Layout:
    """The layout of a text model that has been vetted."""
    config = checkpoint.read(checkpoint.backbone_file("config.json"))
    if not (listed := checkpoint.read("modules.json")):
        return _stanford(config, checkpoint.read("artifact.metadata"))

    saved = checkpoint.read("config_sentence_transformers.json")
    options = _options(checkpoint, listed[0]["path"])
    modules = [
        Module(kind, path, checkpoint.read(str(PurePosixPath(path, "config.json"))))
        for kind, path in ((each["type"].rpartition(".")[2], each["path"]) for each in listed[1:])
    ]
    if saved.get("model_type") != "MultiVectorEncoder":  # PyLate does these steps in code
        words = saved.get("skiplist_words")
        modules += [
            Module("MultiVectorMask", "", _PUNCTUATION if words is None else {"skiplist_words": words})
        ]
        modules += [_NORMALIZE]

    prompts, markers = {}, []
    for task in ("query", "document"):
        marker, prompt = saved.get(f"{task}_prefix") or "", (saved.get("prompts") or {}).get(task) or ""
        prompts[task] = marker + prompt.removeprefix(marker)
        markers.append(marker)
    expansion = options.get("query_expansion", saved.get("query_expansion", _pylate_expansion(saved)))
    return Layout(config, options, prompts, markers, expansion, modules, saved.get("truncate_dim"))


def _options(checkpoint: Checkpoint, folder: str) -> Json:
    return next(filter(None, (checkpoint.read(str(PurePosixPath(folder, f))) for f in _OPTION_FILES)), {})


def _pylate_expansion(saved: Json) -> Json | None:
    if _PYLATE_KEYS.isdisjoint(saved) or saved.get("do_query_expansion") is False:
        return None
    attend = saved.get("attend_to_expansion_tokens", saved.get("attend_to_mask_tokens"))
    return {"length": saved.get("query_length") or 32, "attend": attend}


def _stanford(config: Json, metadata: Json) -> Layout:
    prompts = {
        "query": (metadata.get("query_token_id") or "[unused0]") + " ",
        "document": (metadata.get("doc_token_id") or "[unused1]") + " ",
    }
    expansion = {
        "length": metadata.get("query_maxlen") or 32,
        "attend": metadata.get("attend_to_mask_tokens"),
    }
    modules = [
        Module("Dense", "", {"bias": False, "activation_function": "torch.nn.Identity"}),
        Module("MultiVectorMask", "", _PUNCTUATION if metadata.get("mask_punctuation", True) else {}),
        _NORMALIZE,
    ]
    return Layout(config, {}, prompts, list(prompts.values()), expansion, modules)
