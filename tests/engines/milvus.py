"""The contract suite on a real Milvus server: `python tests/engines/milvus.py [PYTEST ARGUMENTS]`."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from benchmarks.milvus_server import URL  # noqa: E402

if __name__ == "__main__":
    os.chdir(ROOT)
    os.environ["LATEFOLD_TEST_MILVUS"] = URL
    # The tests mostly wait for the server's time ticks and loads, so several run at once.
    pytest = [sys.executable, "-m", "pytest", "-n", "4", "tests/stores", "-k", "milvus", *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, "-m", "benchmarks.milvus_server", *pytest])
