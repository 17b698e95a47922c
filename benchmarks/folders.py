"""How long a sync of a large tree takes, with a model that costs next to nothing.

python -m benchmarks.folders [FILES]
"""

import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import latefold

from .measure import table


class Cheap:
    """Four vectors for a text, from a table."""

    def __init__(self) -> None:
        self.vectors = np.random.default_rng(0).standard_normal((1 << 16, 32), np.float32)
        self.encoded = 0

    def queries(self, texts: list[str]) -> list[np.ndarray]:
        return [self.vectors[zlib.crc32(text.encode()) % 65_000 :][:4] for text in texts]

    def documents(self, texts: list[str]) -> list[np.ndarray]:
        self.encoded += len(texts)
        return self.queries(texts)


def main(files: int = 50_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tree, rows = Path(folder, "tree"), []
        for number in range(files):
            (path := tree / f"{number // 100}/{number}.txt").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"Note {number}. " + "A line of plain words.\n" * 20)
        steps = {
            "First sync": lambda: None,
            "Nothing changed": lambda: None,
            "One file edited": lambda: (tree / "0/0.txt").write_text("Edited."),
            "A folder of 100 files renamed": lambda: (tree / "0").rename(tree / "renamed"),
        }
        for name, change in steps.items():
            change()
            model, wall, cpu = Cheap(), time.perf_counter(), time.process_time()
            with latefold.Retriever(Path(folder, "index"), model=model, threads=1) as retriever:
                retriever.sync(tree)
            times = time.perf_counter() - wall, time.process_time() - cpu
            rows.append([name, *(f"{each:.1f}" for each in times), f"{model.encoded:,}"])
    print(table(f"Syncing {files:,} files", ["Run", "Seconds", "CPU seconds", "Texts encoded"], rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
