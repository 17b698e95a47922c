"""The public encoder."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike, fsync
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..codecs.encoder_config import EncoderConfig
from ..core.npz import Arrays
from ..core.tokens import TokenSets, token_sets
from ..gpu import open_device
from ..kernels.fold import fold
from ..kernels.jit import parallel_for
from . import constructions


class Encoder:
    """Folds a set of token vectors into `size` numbers whose dot product tracks MaxSim. Immutable.

    `size` (10,240 by default) is rounded down to whole repetitions of `buckets * block` numbers.
    Call `centered` with some documents before use: it matters wherever tokens share a direction.
    With a torch `device`, such as "cuda", `documents` and `queries` fold there and return tensors.
    """

    def __init__(
        self,
        dim: int,
        *,
        size: int | None = None,
        seed: int = 0,
        repetitions: int | None = None,
        buckets: int | None = None,
        block: int | None = None,
        device: Any = None,
    ) -> None:
        self._adopt(constructions.improved(dim, size, repetitions, buckets, block, seed), device)

    def _adopt(self, config: EncoderConfig, device: Any) -> None:
        self.config, self.plan = config, config.plan()
        self.device = self._folding = None
        if device is not None:
            opened = open_device(device)
            from ..gpu.fold import Folding

            self.device, self._folding = str(opened), Folding(opened, config)

    @classmethod
    def from_config(cls, config: EncoderConfig, device: Any = None) -> "Encoder":
        encoder = cls.__new__(cls)
        encoder._adopt(config, device)
        return encoder

    def to(self, device: Any) -> "Encoder":
        """A copy that folds on this torch device, or with None, in latefold's own CPU kernels."""
        return self.from_config(self.config, device)

    @classmethod
    def muvera(
        cls,
        dim: int,
        *,
        repetitions: int = 20,
        bits: int = 5,
        block: int | None = None,
        planes: Any = None,
        projection: str = "sign",
        fill: bool = True,
        final_size: int | None = None,
        normalize: bool = False,
        seed: int = 0,
        device: Any = None,
    ) -> "Encoder":
        """The paper's construction, of `repetitions * 2**bits * block` numbers unless `final_size` is given.

        `planes`, of shape (repetitions, bits, dim), sets both counts. `block` is 16 by default, and a block
        as wide as the tokens is not projected. `projection` is "sign", "gaussian", "sketch" or "identity".
        `normalize` gives unit-length encodings, which an L2 index orders as their dot product does.
        """
        return cls.from_config(
            constructions.paper(
                dim, repetitions, bits, block, planes, projection, fill, final_size, normalize, seed
            ),
            device,
        )

    @property
    def dim(self) -> int:
        return self.config.planes.shape[2]

    @property
    def size(self) -> int:
        return self.plan.size

    @property
    def shape(self) -> tuple[int, int, int]:
        """(repetitions, buckets, block): the order of an encoding's numbers, before any final projection."""
        return self.plan.repetitions, self.config.buckets, self.plan.block

    def centered(self, documents: Iterable[Any]) -> "Encoder":
        """A copy that centres documents on this sample's mean token, and damps that direction in queries."""
        sample = self._checked(documents, "the document")
        if not len(sample):
            raise ValueError("there are no documents to centre on: give at least one")
        return self.centered_on(sample)

    def centered_on(self, sample: TokenSets) -> "Encoder":
        """`centered`, for sets that need no validation. Stored tokens may have been rounded to zero."""
        mean = sum(tokens.sum(axis=0, dtype=np.float64) for tokens in sample.arrays) / sample.lengths.sum()
        length = float(np.linalg.norm(mean))
        direction = mean / (length or 1)
        spread_along = np.concatenate([tokens @ direction for tokens in sample.arrays]).std()
        kept = spread_along / (np.hypot(spread_along, length) or 1)
        flatten = direction * np.sqrt(1 - kept)
        config = replace(self.config, center=mean, query_center=None, flatten=flatten)
        return self.from_config(config, self.device)

    def documents(self, documents: Iterable[Any], *, threads: int | None = None) -> Any:
        """(n, size) float32. A row never depends on the others in its batch."""
        if self._folding:
            return self._folding.encode(documents, "the document", query=False)
        return self.fold(self._checked(documents, "the document"), threads=threads)

    def queries(self, queries: Iterable[Any], *, threads: int | None = None) -> Any:
        """(n, size) float32, to be multiplied with the rows of `documents`."""
        if self._folding:
            return self._folding.encode(queries, "the query", query=True)
        return self.fold(self._checked(queries, "the query"), query=True, threads=threads)

    def fold(self, sets: TokenSets, *, query: bool = False, threads: int | None = None) -> np.ndarray:
        """Encode sets that are validated already."""
        out = np.empty((len(sets), self.size), np.float32)

        def work(some: slice) -> None:
            fold(self.plan, sets.addresses[some], sets.lengths[some], query, out[some])

        parallel_for(work, len(sets), threads, grain=8)
        return out

    def _checked(self, sets: Iterable[Any], kind: str) -> TokenSets:
        return token_sets(sets, kind, dim=self.dim, holder="this encoder takes")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the matrices themselves, as NumPy's .npz: a seed may give others in another NumPy."""
        target = Path(path).resolve()
        with TemporaryDirectory(dir=target.parent) as folder:  # so that a failure spares an older file
            with open(partial := Path(folder, "encoder"), "wb") as file:
                np.savez(file, **self.config.arrays())  # type: ignore[arg-type]
                file.flush()
                fsync(file.fileno())
            partial.replace(target)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Encoder":
        try:
            with open(path, "rb") as file:
                return cls.from_config(EncoderConfig.from_arrays(Arrays(file)))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} cannot be read as a latefold encoder: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_config, (self.config, self.device)  # the plan is packed for this CPU alone

    def __repr__(self) -> str:
        return f"<Encoder of width {self.dim} to size {self.size}, shape {self.shape}>"
