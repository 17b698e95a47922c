"""Multi-vector search: fold token vectors into one, shortlist with it, and rerank with MaxSim."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.documents import Document, Hit, Match, Passage

if TYPE_CHECKING:
    from .core.errors import DamagedIndexError
    from .encoder import Encoder
    from .evaluation import evaluate, tune
    from .index import Index
    from .ingest.sync_report import SyncReport
    from .models import Model
    from .readers import Columns
    from .retriever import Retriever
    from .scoring import chamfer, maxsim, rerank

__version__ = "0.2.0.dev0"
__all__ = [
    "Columns",
    "DamagedIndexError",
    "Document",
    "Encoder",
    "Hit",
    "Index",
    "Match",
    "Model",
    "Passage",
    "Retriever",
    "SyncReport",
    "chamfer",
    "evaluate",
    "maxsim",
    "rerank",
    "tune",
]

# Loaded on first use, so that `latefold --help` does not wait for Numba.
_MODULES = {
    "Columns": "readers",
    "SyncReport": "ingest.sync_report",
    "Encoder": "encoder",
    "DamagedIndexError": "core.errors",
    "Index": "index",
    "Model": "models",
    "Retriever": "retriever",
    "chamfer": "scoring",
    "evaluate": "evaluation",
    "maxsim": "scoring",
    "rerank": "scoring",
    "tune": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'latefold' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
