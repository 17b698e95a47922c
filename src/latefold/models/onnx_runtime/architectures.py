"""BERT, XLM-RoBERTa and ModernBERT, and the projections after them, as graphs."""

from typing import Any

import numpy as np

from ..checkpoints import Checkpoint
from ..layouts import Json, Layout
from . import support
from .graph import Graph, Value
from .weights import Weights


def embedding_tables(checkpoint: Checkpoint, layout: Layout) -> dict[str, np.ndarray]:
    """The tables that are read outside the graph."""
    weights, config = Weights(checkpoint, checkpoint.backbone_file("")), layout.config

    def table(name: str, rows: str) -> np.ndarray:
        return weights.get(f"embeddings.{name}_embeddings.weight", config.get(rows), config["hidden_size"])

    if config["model_type"] == "modernbert":
        return {"words": table("tok", "vocab_size")}
    positions = table("position", "max_position_embeddings") + table("token_type", "type_vocab_size")[0]
    return {"words": table("word", "vocab_size"), "positions": positions}


def encoder(graph: Graph, checkpoint: Checkpoint, layout: Layout) -> str:
    """Add the whole model to the graph, and return the name of its token vectors."""
    weights, config = Weights(checkpoint, checkpoint.backbone_file("")), layout.config
    backbone = _modern_bert if config["model_type"] == "modernbert" else _bert
    x, width = backbone(graph, Value(graph.input("embeddings")), weights, config).name, config["hidden_size"]
    for module in layout.modules:
        if module.kind == "Dense":
            own, options = Weights(checkpoint, module.folder), module.options
            layer = own.layer("linear", options.get("out_features"), width, bias=options.get("bias", True))
            y, outputs = graph.tensor(graph.linear(Value(x), layer, exact=True)), len(layer[0])
            y = graph.op(support.activation(module).capitalize(), y)
            if options.get("use_residual"):
                if outputs != width:
                    x = graph.linear(
                        Value(x), own.layer("residual", outputs, width, bias=False), exact=True
                    ).name
                y = graph.op("Add", y, x)
            x, width = y, outputs
        elif module.kind == "Normalize" and module.options.get("module_input_name") == "token_embeddings":
            x = graph.op("LpNormalization", x)
    if layout.truncate_dim:
        x = graph.op("Gather", x, np.arange(min(layout.truncate_dim, width)), axis=1)
        x = graph.op("LpNormalization", x)
    return x


def _bert(graph: Graph, x: Value, weights: Weights, config: Json) -> Value:
    width, inner = config["hidden_size"], config["intermediate_size"]
    epsilon = config.get("layer_norm_eps", 1e-12)
    norm = weights.layer("embeddings.LayerNorm", width)
    for number in range(config["num_hidden_layers"]):
        at = f"encoder.layer.{number}"
        three = [
            weights.layer(f"{at}.attention.self.{role}", width, width) for role in ("query", "key", "value")
        ]
        qkv = np.concatenate([weight for weight, _ in three]), np.concatenate([bias for _, bias in three])
        x = graph.norm(x, norm, epsilon, feeds=qkv)
        out = weights.layer(f"{at}.attention.output.dense", width, width)
        x = graph.add(x, graph.attention(x, qkv, out, config["num_attention_heads"]))

        up = weights.layer(f"{at}.intermediate.dense", inner, width)
        x = graph.norm(x, weights.layer(f"{at}.attention.output.LayerNorm", width), epsilon, feeds=up)
        x = graph.add(x, graph.mlp(x, up, weights.layer(f"{at}.output.dense", width, inner)))
        norm = weights.layer(f"{at}.output.LayerNorm", width)
    return graph.norm(x, norm, epsilon)


def _modern_bert(graph: Graph, x: Value, weights: Weights, config: Json) -> Value:
    width, inner, epsilon = config["hidden_size"], config["intermediate_size"], config.get("norm_eps", 1e-5)
    norm_bias, attention_bias, mlp_bias = (
        config.get(f"{of}_bias", False) for of in ("norm", "attention", "mlp")
    )
    every = config.get("global_attn_every_n_layers", 3)
    kinds = [each.removesuffix("_attention") for each in config.get("layer_types") or ()] or [
        "sliding" if number % every else "full" for number in range(config["num_hidden_layers"])
    ]
    rotations = {kind: _rotation(graph, config, kind) for kind in dict.fromkeys(kinds)}
    for number, kind in enumerate(kinds):
        at = f"layers.{number}"
        qkv = weights.layer(f"{at}.attn.Wqkv", 3 * width, width, bias=attention_bias)
        norm = weights.layer(f"{at}.attn_norm" if number else "embeddings.norm", width, bias=norm_bias)
        normal = graph.norm(x, norm, epsilon, feeds=qkv)
        out = weights.layer(f"{at}.attn.Wo", width, width, bias=attention_bias)
        mixed = graph.attention(normal, qkv, out, config["num_attention_heads"], kind, rotations[kind])
        x = Value(graph.tensor(graph.add(x if number else normal, mixed)))

        up = weights.layer(f"{at}.mlp.Wi", 2 * inner, width, bias=mlp_bias)
        normal = graph.norm(x, weights.layer(f"{at}.mlp_norm", width, bias=norm_bias), epsilon, feeds=up)
        down = weights.layer(f"{at}.mlp.Wo", width, inner, bias=mlp_bias)
        x = graph.add(x, graph.mlp(normal, up, down))
    return graph.norm(x, weights.layer("final_norm", width, bias=norm_bias), epsilon)


def _rotation(graph: Graph, config: Json, kind: str) -> tuple[str, str]:
    """The cosines and sines of each position's angles."""
    older = (
        config.get("global_rope_theta", 160_000) if kind == "full" else config.get("local_rope_theta", 10_000)
    )
    theta: Any = ((config.get("rope_parameters") or {}).get(f"{kind}_attention") or {}).get(
        "rope_theta", older
    )
    size = config["hidden_size"] // config["num_attention_heads"]
    angles = np.outer(
        np.arange(config["max_position_embeddings"]), float(theta) ** (-np.arange(0, size, 2) / size)
    )
    return graph.constant(np.cos(angles).astype(np.float32)), graph.constant(
        np.sin(angles).astype(np.float32)
    )
