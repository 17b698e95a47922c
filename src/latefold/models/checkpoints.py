"""Find a checkpoint, refuse one that is unsafe or untrained, and open it."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from ..core.extras import require

DEFAULT_MODEL = "colbert-ir/colbertv2.0"

_ARCHITECTURES = {"HF_ColBERT", "ColPaliForRetrieval", "ColQwen2ForRetrieval"}
# These number their positions from just past the padding token's id.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "xmod", "mpnet", "longformer"}
_USUAL_WINDOW = 512
_MODULE = re.compile(r"(sentence_transformers|pylate)(\.\w+)*\.(Transformer|Dense|MultiVectorMask|Normalize)")


def find(name: str, file: str, revision: str | None) -> Path | None:
    library = require("sentence_transformers", extra="text")
    try:
        path = library.util.load_file_path(name, file, revision=revision)
    except OSError as error:
        raise OSError(f"cannot fetch the model {name!r}; check its name and your access to it") from error
    return Path(path) if path else None


def reads_images(name: str, revision: str | None = None) -> bool:
    """Whether it is an image model, without loading its weights."""
    return any(find(name, file, revision) for file in ("processor_config.json", "preprocessor_config.json"))


def _read(name: str, revision: str | None, file: str) -> Any:
    path = find(name, file, revision)
    return json.loads(path.read_bytes()) if path else {}


def _backbone_file(name: str, revision: str | None, file: str) -> Any:
    """A JSON file from the folder of the first module, which is usually the checkpoint's own."""
    modules = _read(name, revision, "modules.json")
    return _read(name, revision, Path(modules[0]["path"] if modules else "", file).as_posix())


def window(name: str, revision: str | None) -> int:
    """How many tokens a text model reads.

    The saved `max_seq_length` does not tell: PyLate leaves there the length of whatever it encoded last.
    """
    config = _backbone_file(name, revision, "config.json")
    if (positions := config.get("max_position_embeddings") or 0) <= 0:
        return _USUAL_WINDOW
    offset = config.get("pad_token_id", 1) + 1 if config.get("model_type") in _OFFSET_POSITIONS else 0
    return int(positions - offset)


def _vet(name: str, revision: str | None) -> None:
    """Refuse a checkpoint that was not trained for MaxSim, or that wants a say in what code runs."""
    read = partial(_read, name, revision)
    modules, saved = read("modules.json"), read("config_sentence_transformers.json")
    if modules:
        trained = saved.get("model_type") in ("ColBERT", "MultiVectorEncoder") or (
            "query_prefix" in saved and any(module["type"].endswith(".Dense") for module in modules)
        )
    else:
        trained = not _ARCHITECTURES.isdisjoint(read("config.json").get("architectures") or ())
    if not trained:
        raise ValueError(
            f"{name!r} is not a ColBERT- or ColPali-style model, and would get an untrained projection; "
            f"use one such as {DEFAULT_MODEL!r}, or 'vidore/colpali-v1.3-hf' for pages"
        )

    # If its `model_type` is also a built-in one, the library would silently run that in its place.
    for file in ("config.json", "tokenizer_config.json"):
        if _backbone_file(name, revision, file).get("auto_map"):
            raise ValueError(
                f"{name!r} needs custom code (auto_map in its {file}), which latefold does not run; "
                "use another model, or add its vectors to an Index yourself"
            )

    transformer = require("sentence_transformers.base.modules", extra="text").Transformer
    for module in modules:
        if not _MODULE.fullmatch(module["type"]):
            raise ValueError(f"{name!r} needs the module {module['type']!r}, which latefold does not run")
        # The library hands these to the loader, where they can turn on pickles and downloaded kernels.
        config = transformer.load_config(name, module["path"], revision=revision)
        for key, value in config.items():
            if value and (key in ("model_args", "model_kwargs") or "kernel" in key):
                raise ValueError(
                    f"{name!r} sets its own loading options ({key}), which latefold does not run"
                )


def _check_weights(name: str, model: Any) -> None:
    """Refuse a backbone that the loader filled up with random weights, or a projection of another width."""
    # The loader marks each parameter that it read from the checkpoint. Token vectors never pass the pooler.
    missing = [
        key
        for key, weight in model[0].auto_model.named_parameters()
        if not getattr(weight, "_is_hf_initialized", False) and "pooler" not in key.split(".")
    ]
    if missing:
        raise _unfit(
            name, f"{missing[0]} is missing" + f", with {len(missing) - 1} more" * (len(missing) > 1)
        )
    projections = [module for module in model if type(module).__name__ == "Dense"]
    for source, projection in zip([model[0], *projections], projections, strict=False):
        if (width := source.get_embedding_dimension()) != projection.in_features:
            raise _unfit(name, f"a projection takes width {projection.in_features}, but is given {width}")


def _unfit(name: str, fault: str) -> ValueError:
    return ValueError(
        f"the weights of {name!r} do not fit its configuration ({fault}); fetch or save the model again"
    )


def open_model(name: str, revision: str | None, window: int | None) -> Any:
    _vet(name, revision)
    logging = require("transformers", extra="text").logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it reports ColBERT's projection as an unexpected weight
    try:
        model = require("sentence_transformers", extra="text").MultiVectorEncoder(
            name,
            revision=revision,
            trust_remote_code=False,
            # A config may name a Hub repository as its attention code; None takes the built-in one.
            model_kwargs={"dtype": _dtype(), "attn_implementation": None, "experts_implementation": None},
            processor_kwargs={"model_max_length": window} if window else None,
        )
    except KeyError as error:
        raise _unfit(name, f"{error} is missing") from error
    except RuntimeError as error:
        if not re.search("state_dict|mismatched_sizes", str(error)):  # such as a GPU that is full
            raise
        raise _unfit(name, "one is missing or has the wrong shape") from error
    finally:
        logging.set_verbosity(verbosity)
    _check_weights(name, model)
    return model


def _dtype() -> Any:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    torch = require("torch", extra="text")
    if torch.cuda.is_available():
        native = torch.cuda.get_device_capability() >= (8, 0)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32
