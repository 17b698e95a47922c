"""Which checkpoints can be converted, and where their weights are."""

from pathlib import Path, PurePosixPath
from typing import Any

from ..checkpoints import Checkpoint, NeedsTorch, misfit
from ..layouts import Layout, Module

# A backbone's settings, each with the only value that its graph implements.
_SETTINGS = {
    "hidden_act": "gelu",
    "hidden_activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "is_causal": False,
    "rope_scaling": None,
    "quantization_config": None,
}
_TOKENS = "token_embeddings"


def check(layout: Layout) -> None:
    """Raise `NeedsTorch` unless the graph would compute just what sentence-transformers does."""
    config, options = layout.config, layout.options
    if config.get("model_type") not in ("bert", "xlm-roberta", "modernbert"):
        raise NeedsTorch(f"its architecture is {config.get('model_type')!r}")
    ignored = ["position_embedding_type"] if config["model_type"] == "modernbert" else []
    for key, usual in _SETTINGS.items():
        if key not in ignored:
            _expect(key, config.get(key, usual), usual)
    for rope in (config.get("rope_parameters") or {}).values():
        _expect("rope_type", rope.get("rope_type", "default") if isinstance(rope, dict) else rope, "default")

    text = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
    _expect("modality_config", options.get("modality_config", text), text)
    _expect("transformer_task", options.get("transformer_task", "feature-extraction"), "feature-extraction")
    for key in (
        "config_args",
        "config_kwargs",
        "tokenizer_args",
        "processor_kwargs",
        "tokenizer_name_or_path",
    ):
        _expect(key, options.get(key) or None, None)
    for module in layout.modules:
        _expect("module", module.kind, "Dense", "MultiVectorMask", "Normalize")
        if module.kind == "Dense":
            _expect("activation", activation(module), "Identity", "Tanh", "GELU", "ReLU")
            _expect("projection's input", module.options.get("module_input_name", _TOKENS), _TOKENS)
        if module.options.get("module_input_name", _TOKENS) == _TOKENS:
            _expect("module's output", module.options.get("module_output_name") or _TOKENS, _TOKENS)


def _expect(what: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        raise NeedsTorch(f"its {what} is {value!r}")


def activation(dense: Module) -> str:
    name: str = dense.options.get("activation_function", "torch.nn.Tanh")
    return name.rpartition(".")[2] if name.startswith("torch.") else name


def weight_folders(checkpoint: Checkpoint, layout: Layout) -> list[str]:
    """The backbone's folder, and then each projection's."""
    return [checkpoint.backbone_file(""), *(each.folder for each in layout.modules if each.kind == "Dense")]


def weight_files(checkpoint: Checkpoint, folder: str) -> list[Path]:
    def named(file: str) -> str:
        return str(PurePosixPath(folder, file))

    if whole := checkpoint.find(named("model.safetensors")):
        return [whole]
    if not (shards := checkpoint.read(named("model.safetensors.index.json")).get("weight_map")):
        raise NeedsTorch(f"it has no {named('model.safetensors')}")
    paths = []
    for shard in sorted(set(shards.values())):
        if (path := checkpoint.find(named(shard))) is None:
            raise misfit(checkpoint.name, f"{shard} is missing")
        paths.append(path)
    return paths
