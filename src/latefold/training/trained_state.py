"""What an index learns from its own documents, and when that is worth learning again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..codecs.encoder_config import EncoderConfig, in_range
from ..codecs.encoding_codec import EncodingCodec
from ..codecs.token_codec import TokenCodec
from ..core.caching import cached_property
from ..core.tokens import TokenSets
from ..encoder import Encoder
from ..encoder.constructions import is_improved
from ..kernels.jit import parallel_for
from . import strata
from .centers import WORTHWHILE, Moments

MAX_PARTITIONS = 8
_GUESS = 1.0, 64.0  # a typical reach and length, for a state of format 1, which has none
Shape = tuple[int, int, int]  # repetitions, buckets, block


def default_shape(dim: int, tokens: float, token_bits: int, encoding: str) -> Shape:
    """The encoder's shape for passages of this many tokens.

    A query reads only the buckets that it touches, so more of them cost bytes but hardly any time, and
    about one a token shortens the rerank several times over. Compressed tokens get a code to match.
    """
    if encoding != "rabitq":
        return Encoder(dim).shape
    block = min(16, dim)
    repetitions = 20 if token_bits >= 8 else 15 if token_bits == 4 else 10
    wanted = tokens * (1.5 if token_bits >= 8 else 0.25)
    buckets = 2 ** int(np.clip(np.log2(wanted) + 0.5, 6 if token_bits >= 8 else 5, 8))
    return repetitions, min(buckets, 8 * dim), block


def folded(encoder: Encoder, sets: TokenSets) -> np.ndarray:
    """Documents' encodings for an index, scaled by their tokens' norm, which unit pooling drops."""
    encodings = encoder.fold(sets, threads=1)
    if encoder.config.pooling == "unit":
        for encoding, tokens in zip(encodings, sets.arrays, strict=True):
            if abs((length := np.sqrt(np.einsum("ij,ij", tokens, tokens) / len(tokens))) - 1) > 0.01:
                encoding *= length
    return encodings


@dataclass(frozen=True, eq=False)
class Partition:
    """How the passages around one centre are encoded."""

    center: np.ndarray
    encoder: Encoder
    codec: EncodingCodec
    typical: np.ndarray | None  # `strata.typical`, which format 1 lacks

    def encode(self, sets: TokenSets, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
        """(columns, passages) codes and each passage's factor, through a few float encodings at a time."""
        codes: np.ndarray = np.empty((self.codec.columns, len(sets)), self.codec.dtype)
        factors, step = np.empty(len(sets), np.float32), max(1, (1 << 20) // self.encoder.size)

        def work(some: slice) -> None:
            for start in range(some.start, some.stop, step):
                rows = slice(start, min(start + step, some.stop))
                row_codes, factors[rows] = self.codec.encode(folded(self.encoder, sets[rows]))
                codes[:, rows] = row_codes.T

        parallel_for(work, len(sets), threads, grain=16)
        if self.codec.kind == "rabitq" and self.typical is not None:  # the other codes are not centred
            factors *= strata.length_weights(sets, self.typical)
        return codes, factors

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], user_encoder: Encoder | None, encoding: str
    ) -> "Partition":
        encoder = user_encoder or Encoder.from_config(EncoderConfig.from_arrays(arrays))
        if not (user_encoder or is_improved(encoder.config)):
            raise ValueError("its encoder is not one that an index trains")
        center = np.array(_stored(arrays, "origin"))
        mean, book = (np.array(_stored(arrays, name), np.float32) for name in ("mean", "book"))
        if (center.shape, mean.shape) != ((encoder.dim,), (-(-encoder.size // 8) * 8,)):
            raise ValueError("its encoder does not match its centre or its codes")
        typical = np.array(_stored(arrays, "typical")) if "typical" in arrays else None
        if typical is not None and (typical.shape != (2,) or typical.min() < 1e-20):
            raise ValueError("its typical reach and length are out of range")
        return cls(center, encoder, EncodingCodec(encoding, mean, book), typical)


@dataclass(frozen=True, eq=False)
class TrainedState:
    """The token codec, and a partition for each centre. Immutable: training makes a new state."""

    tokens: TokenCodec
    partitions: tuple[Partition, ...] = ()
    user_encoder: Encoder | None = None  # the user's own encoder, which training never changes

    @property
    def encoder(self) -> Encoder | None:
        """The first partition's encoder. The others differ from it only in their centres."""
        return self.partitions[0].encoder if self.partitions else self.user_encoder

    @cached_property
    def centers(self) -> np.ndarray:
        return np.stack([partition.center for partition in self.partitions])

    def retrained(
        self, sample: TokenSets, encoding: str, shape: Shape, most: int = MAX_PARTITIONS
    ) -> "TrainedState":
        """A copy whose partitions, at most `most` of them, are trained on the sample."""
        moments = Moments(sample)
        centers, partitions = moments.centers(most), []
        assignments = moments.nearest(centers)
        base = self.user_encoder or Encoder(
            sample.dim, repetitions=shape[0], buckets=shape[1], block=shape[2]
        )
        for partition in np.unique(assignments):
            members = sample.take(np.flatnonzero(assignments == partition))
            encoder = self.user_encoder or base.centered_on(members)
            few = members.take(
                range(0, len(members), -(-len(members) // EncodingCodec.sample_size(encoding)))
            )
            codec = EncodingCodec.train(encoding, folded(encoder, few))
            partitions.append(
                Partition(centers[partition], encoder, codec, strata.typical(members, centers[partition]))
            )
        return replace(self, partitions=tuple(partitions))

    def is_stale(self, sample: TokenSets, assignments: np.ndarray, most: int = MAX_PARTITIONS) -> bool:
        """Whether new centres would suit the sample markedly better than its present partitions."""
        moments = Moments(sample)
        centers = moments.centers(most)
        gain = moments.distortion(self.centers, assignments) - moments.distortion(
            centers, moments.nearest(centers)
        )
        return gain > WORTHWHILE or self.partitions[0].typical is None

    def outgrown(self, shape_for: Callable[[float], Shape], tokens: float) -> bool:
        """Whether passages of this length call for another encoder shape, by a margin that stops flapping."""
        shapes = {shape_for(tokens * factor) for factor in (0.8, 1, 1.25)}
        return self.user_encoder is None and self.partitions[0].encoder.shape not in shapes

    def grown(self, sets: TokenSets) -> "TrainedState":
        """A copy with more token centroids, if these tokens are enough to train them; otherwise `self`."""
        if not self.tokens.can_grow(int(sets.lengths.sum())):
            return self
        return replace(self, tokens=self.tokens.grown(sets, self._anchors(Moments(sets))))

    def profile(self, sets: TokenSets, moments: Moments, partition: int | None = None) -> strata.Profile:
        """The passages' strata and sketches, each in its nearest partition, or all in `partition`."""
        partitions = moments.nearest(self.centers) if partition is None else np.full(len(sets), partition)
        typicals = np.array([_GUESS if each.typical is None else each.typical for each in self.partitions])
        return strata.profile(sets, moments, partitions, self.centers, typicals)

    def encode(
        self, sets: TokenSets, partitions: np.ndarray, threads: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`Partition.encode` for each passage, in the partition that `partitions` assigns it to."""
        if partitions.min() == partitions.max():
            return self.partitions[partitions[0]].encode(sets, threads)
        codec = self.partitions[0].codec
        codes: np.ndarray = np.empty((codec.columns, len(sets)), codec.dtype)
        factors = np.empty(len(sets), np.float32)
        for partition in np.unique(partitions):
            rows = np.flatnonzero(partitions == partition)
            codes[:, rows], factors[rows] = self.partitions[partition].encode(sets.take(rows), threads)
        return codes, factors

    def records(self, sets: TokenSets, moments: Moments, threads: int | None) -> list[np.ndarray]:
        return self.tokens.encode(sets, self._anchors(moments), threads)

    def _anchors(self, moments: Moments) -> np.ndarray:
        """The point that each passage is quantised around: its own mean, which cannot go stale, or, where
        centroids need a common origin and it serves about as well, its partition's centre.
        """
        if self.tokens.bits >= 8:
            return moments.means
        assignments = moments.nearest(self.centers)
        close = moments.distances(self.centers, assignments) < 2 * moments.spreads
        return np.where(close[:, None], self.centers[assignments], moments.means)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"centroids": self.tokens.centroids}
        if self.user_encoder:
            arrays |= {f"given/{name}": array for name, array in self.user_encoder.config.arrays().items()}
        for number, partition in enumerate(self.partitions):
            own = {} if self.user_encoder else partition.encoder.config.arrays()
            own |= {"origin": partition.center, "mean": partition.codec.mean, "book": partition.codec.book}
            own |= {} if partition.typical is None else {"typical": partition.typical}
            arrays |= {f"{number}/{name}": array for name, array in own.items()}
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], dim: int, token_bits: int, encoding: str
    ) -> "TrainedState":
        """Load a stored state. Kernels check nothing, so everything that they rely on is checked here."""

        def under(prefix: object) -> dict[str, np.ndarray]:
            return {name.split("/")[1]: arrays[name] for name in arrays if name.startswith(f"{prefix}/")}

        given = Encoder.from_config(EncoderConfig.from_arrays(under("given"))) if under("given") else None
        partitions: list[Partition] = []
        while own := under(len(partitions)):
            partitions.append(Partition.from_arrays(own, given, encoding))
        trained = cls(
            TokenCodec(dim, token_bits, _stored(arrays, "centroids", "i")), tuple(partitions), given
        )
        if trained.encoder is None or trained.encoder.dim != dim:
            raise ValueError(f"it has no encoder for the index's width, {dim}")
        if not all(
            partition.encoder.config.differs_only_in_center(trained.encoder.config)
            for partition in partitions[1:]
        ):
            raise ValueError("its partitions' encoders differ in more than their centres")
        return trained


def _stored(arrays: Mapping[str, np.ndarray], name: str, kind: str = "f") -> np.ndarray:
    if (array := arrays[name]).dtype.kind != kind or not in_range(array):
        raise ValueError(f"its {name} holds NaN, or numbers of the wrong type or size")
    return array
