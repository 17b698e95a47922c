"""The first run on a new machine, which also guards our use of Numba's private cache methods."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np, latefold
from numba.core import event
from latefold.kernels import cache
from latefold.search import cascade

documents = np.random.default_rng(0).standard_normal((300, 20, 32))
with event.install_recorder("numba:compile") as recorder:
    index = latefold.Index()
    index.add(list(map(str, range(300))), documents)
    codes = [worker.wait() for worker in cache._WORKERS]
    before = len(recorder.buffer)
    assert index.search(documents[7], 1)[0].id == "7"
    assert len(index.explain(documents[7], "7", passage=0)) == 20
print(codes, before > 0, len(recorder.buffer) - before)
"""


def test_workers_compile_for_everybody_and_it_is_said_once(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "2"}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr.count("compiling kernels")

    assert run() == ("[0, 0] True 0", 1)  # the search itself compiles nothing
    assert run() == ("[] False 0", 0)
