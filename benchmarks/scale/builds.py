"""Everything that is costly to make. Each is made once, in a process of its own, and kept in the cache."""

import json
import shutil
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter

from .. import datasets
from ..collection import CACHE, cached
from ..shards import Shards
from . import indexes, truth
from .workers import in_own_process

STEP = 1000  # passages in each add of an index that grows


@dataclass
class Builds:
    """Of the first `count` passages of `source`, for `asked` queries of its first or second `half`."""

    source: str
    count: int
    half: str
    asked: int
    force: bool = False  # make indexes again, though never the truth

    @cached_property
    def documents(self) -> Shards:
        return datasets.shards(self.source, self.count)

    @cached_property
    def queries(self) -> indexes.Queries:
        every = self.documents.queries()
        middle = len(every) // 2
        return (every[:middle] if self.half == "first" else every[middle:])[: self.asked]

    @property
    def folder(self) -> Path:
        return CACHE / "scale" / self.documents.folder.name / str(self.count)

    def _made(self, path: Path, work: Callable, *arguments: object, tree: Path | None = None) -> Path:
        """`work(*arguments, path)`, unless that is done."""
        if self.force and path.is_dir():
            shutil.rmtree(path)

        def make(to: Path) -> None:
            start = perf_counter()
            in_own_process(work, *arguments, to, tree=tree)
            print(f"made {path} in {perf_counter() - start:.0f} s", file=sys.stderr)

        return cached(path, make)

    def ours(self, bits: int = 8) -> Path:
        return self._made(self.folder / f"{bits}-bit", indexes.build, self.documents, bits, self.count)

    def grown(self) -> Path:
        return self._made(self.folder / "grown", indexes.build, self.documents, 8, STEP)

    def baseline(self, tree: Path) -> Path:
        path = self.folder / f"baseline-{zlib.crc32(bytes(tree)):08x}"
        return self._made(path, indexes.build, self.documents, 8, self.count, tree=tree)

    def truth(self) -> truth.Truth:
        path = self.folder / f"truth-{self.half}-{len(self.queries)}.npz"
        if not path.exists():
            self._made(path, truth.write, self.documents, self.ours(), self.queries)
        return truth.Truth(path)

    def faiss(self, k_sim: int, factories: Sequence[str]) -> Path:
        from . import peer

        path = self.folder / f"faiss-{k_sim}-{'+'.join(sorted(factories))}"
        return self._made(path, peer.build, self.documents, k_sim, factories)

    def pipelines(self, k_sim: int, folder: Path) -> list[dict]:
        """The settings at which the FAISS indexes in `folder` reach the target."""
        from . import peer

        path = folder / f"tuned-{self.half}-{len(self.queries)}.json"
        self._made(path, peer.tune, folder, k_sim, self.queries, self.truth())
        return json.loads(path.read_text(encoding="utf-8"))


def cost(folder: Path) -> dict:
    """What `indexes.build` noted."""
    return json.loads((folder / "cost.json").read_text(encoding="utf-8"))
