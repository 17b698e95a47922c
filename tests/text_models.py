"""Tiny, randomly initialised ColBERT models: each family of backbones, in each library's layout."""

import json
import string

import tokenizers
import torch
import transformers as hf
from safetensors.torch import save_file
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
MARKERS = ["[unused0]", "[unused1]"]
CHARACTERS = string.ascii_lowercase + ".,!?"


def _word_pieces():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MARKERS, "the", *CHARACTERS]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    return hf.BertTokenizer({word: i for i, word in enumerate(words)})


def bert():
    return _word_pieces(), hf.BertConfig(**SIZES)


def electra():
    """An architecture that only torch runs."""
    return _word_pieces(), hf.ElectraConfig(**SIZES)


def xlm_roberta():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *MARKERS, "▁", "▁the", *CHARACTERS, "<mask>"]
    tokenizer = hf.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    return tokenizer, hf.XLMRobertaConfig(**SIZES, max_position_embeddings=514, type_vocab_size=1)


def modern_bert():
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    words = [*special.values(), *MARKERS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he"]
    merges = [("Ġ", "t"), ("h", "e")]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({word: i for i, word in enumerate(words)}, merges))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    ids = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    config = hf.ModernBertConfig(
        **SIZES, **ids, max_position_embeddings=1024, local_attention=64, global_attn_every_n_layers=2
    )
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, **special), config


def _backbone(folder, family, added=(), dtype=torch.float32):
    """Every weight and bias is random, and large enough that attention is far from even."""
    torch.manual_seed(0)
    tokenizer, config = family()
    tokenizer.add_tokens(list(added))
    config.vocab_size = len(tokenizer)
    model = hf.AutoModel.from_config(config)
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * 0.2 + name.lower().endswith("norm.weight")
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def _write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def stanford(folder, family, dtype=torch.float32):
    model = _backbone(folder, family, dtype=dtype)
    weights = {f"{model.base_model_prefix}.{key}": each for key, each in model.state_dict().items()}
    save_file(weights | {"linear.weight": torch.randn(24, 32).to(dtype)}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    _write(folder / "config.json", config | {"architectures": ["HF_ColBERT"]})
    _write(folder / "artifact.metadata", {"query_maxlen": 24, "attend_to_mask_tokens": False})
    return folder


def pylate(folder, family, **saved):
    """With two projections, as the newer models have."""
    _backbone(folder, family, added=["[Q] ", "[D] "])
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for n, (inputs, outputs) in enumerate([(32, 40), (40, 24)], 1):
        modules.append({"idx": n, "name": str(n), "path": f"{n}_Dense", "type": "pylate.models.Dense.Dense"})
        options = {"in_features": inputs, "out_features": outputs, "bias": False, "use_residual": n == 1}
        options["activation_function"] = "torch.nn.modules.linear.Identity"
        _write(folder / f"{n}_Dense/config.json", options)
        names = ["linear.weight", "residual.weight"][: 3 - n]
        save_file(
            {name: torch.randn(outputs, inputs) for name in names}, folder / f"{n}_Dense/model.safetensors"
        )
    _write(folder / "modules.json", modules)
    _write(folder / "sentence_bert_config.json", {"max_seq_length": 31, "do_lower_case": True})
    usual = {"model_type": "ColBERT", "query_prefix": "[Q] ", "document_prefix": "[D] ", "query_length": 32}
    usual |= {"attend_to_expansion_tokens": True, "skiplist_words": [".", "x", "not a token"]}
    _write(folder / "config_sentence_transformers.json", usual | saved)
    return folder


def sentence_transformers(folder, family):
    _backbone(plain := folder.with_name("plain"), family)
    modules = [
        Transformer(
            str(plain),
            query_expansion={"strategy": "fixed", "length": 20, "token": "the" if family is bert else None},
        ),
        Dense(32, 28, module_input_name="token_embeddings"),
        MultiVectorMask([",", "?"], skiplist_tasks=["query", "document"]),
        Normalize(module_input_name="token_embeddings"),
    ]
    model = MultiVectorEncoder(
        modules=modules, prompts={"query": "ask ", "document": "see "}, truncate_dim=24
    )
    model.save(str(folder), create_model_card=False)
    return folder
