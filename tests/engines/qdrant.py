"""Run the contract suite on Qdrant's real engine. Arguments go to pytest, and a `-k` replaces ours."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from benchmarks.qdrant_server import Server  # noqa: E402

# About 60 rows, so that the suite's small collections are searched through HNSW and the quantised copy.
THRESHOLD_KB = 500


def main() -> int:
    with (
        tempfile.TemporaryDirectory(prefix="latefold-") as folder,
        Server(Path(folder), THRESHOLD_KB) as server,
    ):
        command = [sys.executable, "-m", "pytest", "tests/stores", "-k", "qdrant", *sys.argv[1:]]
        status = subprocess.call(command, cwd=ROOT, env=os.environ | {"LATEFOLD_TEST_QDRANT": server.url})
        indexed = [server.engine.collection(name).shard.info() for name in server.engine.names()]
        print(f"Qdrant's engine built HNSW over {sum(info.indexed_vectors_count for info in indexed):,} rows")
        return status


if __name__ == "__main__":
    sys.exit(main())
