"""muvera-py's names and encodings. Empty buckets are filled as in Google's C++, which muvera-py misses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from .. import models
from ..codecs.encoder_config import EncoderConfig, check_bits, check_size
from ..core.tokens import TokenSets
from ..encoder import Encoder
from ..ingest import splitting
from ..scoring import maxsim
from .rows import every_row

__all__ = [
    "ColbertFdeRetriever",
    "ColbertNativeRetriever",
    "EncodingType",
    "FixedDimensionalEncodingConfig",
    "ProjectionType",
    "generate_document_fde",
    "generate_document_fde_batch",
    "generate_fde",
    "generate_query_fde",
]

Corpus = Mapping[Any, Mapping[str, Any]]


class EncodingType(Enum):
    DEFAULT_SUM = 0
    AVERAGE = 1


class ProjectionType(Enum):
    DEFAULT_IDENTITY = 0
    AMS_SKETCH = 1


@dataclass
class FixedDimensionalEncodingConfig:
    dimension: int = 128
    num_repetitions: int = 10
    num_simhash_projections: int = 6
    seed: int = 42
    encoding_type: EncodingType = EncodingType.DEFAULT_SUM
    projection_type: ProjectionType = ProjectionType.DEFAULT_IDENTITY
    projection_dimension: int | None = None
    fill_empty_partitions: bool = False
    final_projection_dimension: int | None = None

    def encoder(self) -> Encoder:
        """The `latefold.Encoder` with these settings, to save or to give to an `Index`."""
        block = None
        if ProjectionType(self.projection_type) is ProjectionType.AMS_SKETCH:
            block = self.projection_dimension or 0
            if not 1 <= block <= self.dimension:
                raise ValueError(
                    f"projection_dimension is {self.projection_dimension}, but AMS_SKETCH needs one "
                    f"from 1 to {self.dimension}"
                )
        final_size = max(self.final_projection_dimension or 0, 0) or None
        shape = self.dimension, self.num_repetitions, self.num_simhash_projections, block, final_size
        return _encoder(*shape, self.fill_empty_partitions, self.seed)


@lru_cache(maxsize=16)
def _encoder(
    dim: int, repetitions: int, bits: int, block: int | None, final_size: int | None, fill: bool, seed: int
) -> Encoder:
    check_bits("num_simhash_projections", bits)
    check_size(dim, repetitions, 1 << bits, block or dim)
    seeds = range(seed, seed + repetitions)
    planes = np.stack([np.random.default_rng(each).standard_normal((dim, bits)).T for each in seeds])
    projection = sketch = None
    if block:
        hashes = (_hashed(each, dim, block) for each in seeds)
        projection = np.stack([(targets == np.arange(block)[:, None]) * signs for targets, signs in hashes])
    if final_size:
        targets, signs = _hashed(seed, repetitions * (block or dim) << bits, final_size)
        sketch = 2 * targets + (signs < 0)
    codes = np.arange(1 << bits)
    config = EncoderConfig(
        planes=planes[:, ::-1],  # plane 0 is a code's top bit
        projection=projection,
        fill="first-token" if fill else None,
        slots=np.argsort(codes ^ codes >> 1),  # bucket b holds the tokens whose signs are b's Gray code
        sketch=sketch,
        final_size=final_size and int(final_size),
    )
    return Encoder.from_config(config)


def _hashed(seed: int, count: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A count sketch: each coordinate's target and sign."""
    rng = np.random.default_rng(seed)
    return rng.integers(width, size=count), 2 * rng.integers(2, size=count) - 1


def _fold(
    named: Iterable[tuple[str, Any]], config: FixedDimensionalEncodingConfig, query: bool = False
) -> np.ndarray:
    encoder = config.encoder()
    arrays = [every_row(vectors, name, encoder.dim) for name, vectors in named]
    nothing = np.zeros((1, encoder.dim), np.float32)  # folds to zeros, as an empty set must
    sets = TokenSets.trusted([array if len(array) else nothing for array in arrays], encoder.dim)
    return encoder.fold(sets, query=query)


def generate_query_fde(point_cloud: Any, config: FixedDimensionalEncodingConfig) -> np.ndarray:
    """A float32 encoding whose buckets hold sums."""
    if config.fill_empty_partitions:
        raise ValueError("a query is never filled: give a config with fill_empty_partitions=False")
    return _fold([("the query", point_cloud)], config, query=True)[0]


def generate_document_fde(point_cloud: Any, config: FixedDimensionalEncodingConfig) -> np.ndarray:
    """A float32 encoding whose buckets hold means."""
    return _fold([("the document", point_cloud)], config)[0]


def generate_fde(point_cloud: Any, config: FixedDimensionalEncodingConfig) -> np.ndarray:
    """A query's or a document's encoding, as `config.encoding_type` says."""
    average = EncodingType(config.encoding_type) is EncodingType.AVERAGE
    return (generate_document_fde if average else generate_query_fde)(point_cloud, config)


def generate_document_fde_batch(
    doc_embeddings_list: Iterable[Any], config: FixedDimensionalEncodingConfig
) -> np.ndarray:
    """One row for every document. An empty one gets zeros, so that the rows keep in step with their ids."""
    numbered = enumerate(doc_embeddings_list)
    return _fold(((f"the document at position {i}", np.array(vectors)) for i, vectors in numbered), config)


class ColbertNativeRetriever:
    """Ranks a corpus in memory by exact MaxSim."""

    def __init__(self, model_name: str = models.DEFAULT_MODEL) -> None:
        self._model = models.for_text(models.load(model_name))
        self._documents: list[np.ndarray] = []
        self.doc_ids: list[Any] = []

    def index(self, corpus: Corpus) -> None:
        """Replace what is indexed with `{id: {"title": ..., "text": ...}}`."""
        texts = [_text(id, fields) for id, fields in corpus.items()]
        split = [list(splitting.split(text, self._model.max_prefix)) or [text] for text in texts]
        passages = iter(self._model.documents(list(chain.from_iterable(split))))
        self._keep([np.concatenate(list(islice(passages, len(parts)))) for parts in split])
        self.doc_ids = list(corpus)

    def search(self, query: str) -> dict[Any, float]:
        """Every document's score, best first."""
        if not isinstance(query, str):
            raise ValueError(f"the query is {type(query).__name__}, not a string")
        if not self.doc_ids:
            return {}
        scores = self._scores(self._model.queries([query])[0])
        return {self.doc_ids[i]: float(scores[i]) for i in np.argsort(-scores, kind="stable")}

    def _keep(self, documents: list[np.ndarray]) -> None:
        self._documents = documents

    def _scores(self, query: np.ndarray) -> np.ndarray:
        return maxsim(query, self._documents)


class ColbertFdeRetriever(ColbertNativeRetriever):
    """Ranks a corpus in memory by the product of its encodings, with no rerank."""

    def __init__(self, model_name: str = models.DEFAULT_MODEL) -> None:
        super().__init__(model_name)
        self.doc_config = FixedDimensionalEncodingConfig(
            dimension=self._model.queries(["width"])[0].shape[1],
            num_repetitions=20,
            num_simhash_projections=7,
            fill_empty_partitions=True,
        )
        self.fde_index: Any = None

    def _keep(self, documents: list[np.ndarray]) -> None:
        self.fde_index = generate_document_fde_batch(documents, self.doc_config)

    def _scores(self, query: np.ndarray) -> np.ndarray:
        return self.fde_index @ self.doc_config.encoder().queries([query])[0]


def _text(id: Any, fields: Any) -> str:
    if not isinstance(fields, Mapping) or not {"title", "text"} & fields.keys():
        raise ValueError(f"document {id!r} must be a dictionary with a 'title', a 'text' or both")
    return " ".join(str(fields[key]) for key in ("title", "text") if fields.get(key))
