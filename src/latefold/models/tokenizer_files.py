"""Open a checkpoint's tokenizer as transformers would, without importing that."""

import base64
import json
from typing import Any

from ..core.extras import require
from .checkpoints import Checkpoint, NeedsTorch
from .layouts import Layout

_DEFAULT_TOKENS = {
    "bert": {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    "xlmroberta": {"unk": "<unk>", "pad": "<pad>", "mask": "<mask>", "bos": "<s>", "eos": "</s>"},
}
_GENERIC = ("pretrained", "tokenizersbackend", "modernbert")


def open_tokenizer(checkpoint: Checkpoint, layout: Layout) -> tuple[Any, dict[str, str]]:
    """A `tokenizers.Tokenizer`, and its special tokens by role, such as "mask"."""
    library = require("tokenizers", extra="text")
    config = checkpoint.read(checkpoint.backbone_file("tokenizer_config.json"))
    if "added_tokens_decoder" not in config:
        config |= checkpoint.read(checkpoint.backbone_file("special_tokens_map.json"))
    kind = config.get("tokenizer_class") or layout.config["model_type"]
    family = kind.removesuffix("Fast").removesuffix("Tokenizer").replace("-", "").lower()
    if family not in (*_DEFAULT_TOKENS, *_GENERIC):
        raise NeedsTorch(f"its tokenizer is {kind}")
    special = dict(_DEFAULT_TOKENS.get(family, {}))
    for role in ("unk", "sep", "pad", "cls", "mask", "bos", "eos"):
        if token := config.get(f"{role}_token"):
            special[role] = token["content"] if isinstance(token, dict) else token

    tokenizer = _read(library, checkpoint, family, special)
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_special_tokens([token for token in special.values() if token not in present])
    # For these two, transformers takes the vocabulary from the file, but not the steps before it.
    if family == "bert":
        tokenizer.normalizer = library.normalizers.BertNormalizer(
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            strip_accents=config.get("strip_accents"),
            lowercase=config.get("do_lower_case", True),
        )
        tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    elif family == "xlmroberta":
        _as_xlm_roberta(library, tokenizer, config.get("add_prefix_space", True))
    if layout.options.get("do_lower_case"):
        steps = filter(None, [library.normalizers.Lowercase(), tokenizer.normalizer])
        tokenizer.normalizer = library.normalizers.Sequence(list(steps))
    return tokenizer, special


def _read(library: Any, checkpoint: Checkpoint, family: str, special: dict[str, str]) -> Any:
    if path := checkpoint.find(checkpoint.backbone_file("tokenizer.json")):
        try:
            return library.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(
                f"tokenizer.json of {checkpoint.name!r} is damaged; fetch or save the model again"
            ) from error
    path = checkpoint.find(checkpoint.backbone_file("vocab.txt"))
    if not path or family != "bert" or checkpoint.find(checkpoint.backbone_file("added_tokens.json")):
        raise NeedsTorch("it has no tokenizer.json")
    tokenizer = library.Tokenizer(library.models.WordPiece.from_file(str(path), unk_token=special["unk"]))
    ends = [(special[role], tokenizer.token_to_id(special[role])) for role in ("sep", "cls")]
    tokenizer.post_processor = library.processors.BertProcessing(*ends)
    return tokenizer


def _as_xlm_roberta(library: Any, tokenizer: Any, prefix_space: bool) -> None:
    saved = json.loads(tokenizer.normalizer.__getstate__()) if tokenizer.normalizer else {}
    tables = [
        step["precompiled_charsmap"]
        for step in saved.get("normalizers", [saved])
        if step.get("precompiled_charsmap")
    ]
    tokenizer.normalizer = library.normalizers.Precompiled(base64.b64decode(tables[0])) if tables else None
    steps = library.pre_tokenizers
    metaspace = steps.Metaspace(prepend_scheme="always" if prefix_space else "never")
    tokenizer.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), metaspace])
