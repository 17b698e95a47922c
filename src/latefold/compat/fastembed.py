"""`fastembed.postprocess.Muvera`, with the same matrices, encodings and stored settings."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..codecs.encoder_config import EncoderConfig, check_bits, check_size
from ..core.tokens import TokenSets, token_sets
from ..encoder import Encoder
from .rows import every_row

__all__ = ["Muvera", "SimHashProjection"]

_COUNTS = ("dim", "k_sim", "dim_proj", "r_reps", "random_seed")


class SimHashProjection:
    """One repetition's planes, as the columns of `simhash_vectors`."""

    def __init__(self, k_sim: int, dim: int, random_generator: np.random.Generator) -> None:
        self.k_sim, self.dim = k_sim, dim
        self.simhash_vectors = random_generator.standard_normal((dim, k_sim))

    def get_cluster_ids(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors @ self.simhash_vectors > 0) @ 2 ** np.arange(self.k_sim)


class Muvera:
    """Encodings of `r_reps * 2**k_sim * dim_proj` numbers. `encoder` is the `latefold.Encoder` behind it."""

    def __init__(
        self,
        dim: int,
        k_sim: int = 5,
        dim_proj: int = 16,
        r_reps: int = 20,
        random_seed: int = 42,
        center: Any = None,
    ) -> None:
        if dim_proj > dim:
            raise ValueError(f"dim_proj is {dim_proj}, but must be at most dim, which is {dim}")
        check_bits("k_sim", k_sim)
        check_size(dim, r_reps, 1 << k_sim, dim_proj)
        self.dim, self.k_sim, self.dim_proj, self.r_reps = dim, k_sim, dim_proj, r_reps
        self.random_seed = random_seed
        rng = np.random.Generator(np.random.PCG64(random_seed))
        self.simhash_projections = [SimHashProjection(k_sim, dim, rng) for _ in range(r_reps)]
        self.dim_reduction_projections = signs = 2 * rng.integers(2, size=(r_reps, dim, dim_proj)) - 1
        config = EncoderConfig(
            planes=np.stack([each.simhash_vectors.T for each in self.simhash_projections]),
            projection=None if dim_proj == dim else signs.transpose(0, 2, 1) / np.sqrt(dim_proj),
            fill="lowest-bucket",
            center=center,
            query_center=center,
        )
        self.encoder, self.center = Encoder.from_config(config), config.center

    @classmethod
    def from_multivector_model(
        cls,
        model: Any,
        k_sim: int = 5,
        dim_proj: int = 16,
        r_reps: int = 20,
        random_seed: int = 42,
        center: Any = None,
    ) -> Self:
        """For a fastembed model, or anything else that has an `embedding_size`."""
        return cls(model.embedding_size, k_sim, dim_proj, r_reps, random_seed, center)

    @staticmethod
    def compute_center(multivectors: Iterable[Any]) -> np.ndarray:
        """The mean token of these documents, all-zero rows aside, to pass as `center`."""
        total, count = np.zeros(()), 0
        for position, vectors in enumerate(multivectors):
            if np.any(np.asarray(vectors)):
                dim = total.size if count else None
                name = f"the document at position {position}"
                [tokens] = token_sets([vectors], name, dim=dim, holder="the first has", names=[None]).arrays
                total, count = total + tokens.sum(axis=0, dtype=np.float64), count + len(tokens)
        if not count:
            raise ValueError("cannot compute a center without token vectors: give at least one document")
        return (total / count).astype(np.float32)

    @property
    def embedding_size(self) -> int:
        return self.encoder.size

    def process_document(self, vectors: Any) -> np.ndarray:
        return self.process(vectors)

    def process_query(self, vectors: Any) -> np.ndarray:
        return self.process(vectors, fill_empty_clusters=False, normalize_by_count=False)

    def process(
        self, vectors: Any, fill_empty_clusters: bool = True, normalize_by_count: bool = True
    ) -> np.ndarray:
        """One float64 encoding, whose buckets hold means if `normalize_by_count`, and sums if not."""
        tokens = every_row(vectors, "the multivector", self.dim)
        if self.center is not None:
            tokens = tokens[tokens.any(axis=1)]
        if not len(tokens):
            raise ValueError("Cannot encode an empty multivector: give it at least one token")
        sets = TokenSets.trusted([tokens], self.dim)
        encoder = self.encoder if fill_empty_clusters or not normalize_by_count else self._unfilled
        encoding = encoder.fold(sets, query=not normalize_by_count)
        if fill_empty_clusters and not normalize_by_count:
            encoding += self.encoder.fold(sets) - self._unfilled.fold(sets)  # the fill alone
        return encoding[0].astype(np.float64)

    @cached_property
    def _unfilled(self) -> Encoder:
        return Encoder.from_config(replace(self.encoder.config, fill=None))

    def to_dict(self) -> dict[str, Any]:
        """The settings as JSON types, which fastembed's `from_dict` reads too."""
        matrices = [
            *(each.simhash_vectors for each in self.simhash_projections),
            self.dim_reduction_projections,
        ]
        digest = hashlib.sha256(b"".join(matrix.astype("<f4").tobytes() for matrix in matrices))
        return {
            "type": "muvera",
            **{name: int(getattr(self, name)) for name in _COUNTS},
            "center": None if self.center is None else self.center.tolist(),
            "fingerprint": digest.hexdigest()[:16],
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The encoder that either library's `to_dict` described, if its seed still gives its matrices."""
        if data.get("type") != "muvera":
            raise ValueError(f"the settings have type {data.get('type')!r}: give those of Muvera.to_dict")
        if missing := {*_COUNTS, "center", "fingerprint"} - data.keys():
            raise ValueError(f"the settings lack {sorted(missing)}: give all that Muvera.to_dict returned")
        muvera = cls(**{name: data[name] for name in (*_COUNTS, "center")})
        if muvera.to_dict()["fingerprint"] != data["fingerprint"]:
            raise ValueError(
                f"random_seed {data['random_seed']} does not give the matrices in the fingerprint: "
                "use the NumPy version that encoded the documents, or encode them again"
            )
        return muvera
