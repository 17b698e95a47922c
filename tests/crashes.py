"""Interrupt a writer at seeded moments, and check what survives: `python tests/crashes.py HOW COUNT`.

HOW is kill (at a line of the store's code), timer (at a time, so also inside SQLite and the kernel),
interrupt (Ctrl-C at a line, after which the same Index goes on), limit (files cannot grow past a size) or
full (a small file system of its own fills up: run it under `unshare --map-root-user --mount`).
Each writer is a fork of this process, which has loaded the kernels once.
"""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from latefold import Index

DIM = 16


def tokens(id, version):
    """Later versions lie in another cone, which makes the index retrain."""
    rng = np.random.default_rng([int(id), version])
    return rng.standard_normal((1 + int(id) % 5, DIM)) + 12 * np.eye(DIM)[version // 6]


def script():
    """Steps that add, replace, update, delete, merge, compact and retrain, and the contents after each."""
    rng, steps, states = np.random.default_rng(0), [], [{}]
    for version in range(14):
        ids = list(map(str, rng.choice(150, 40 if version % 3 else 9, replace=False)))
        method = "optimize" if version == 10 else "delete" if version % 4 == 3 else "add"
        steps.append((method, ids, version))
        after = {id: held for id, held in states[-1].items() if method != "delete" or id not in ids}
        states.append(after | dict.fromkeys(ids if method == "add" else [], (version, None)))
        if version % 4 == 1:
            steps.append(("update", ids[::2], version))
            states.append(states[-1] | dict.fromkeys(ids[::2], (version, "updated")))
    return steps, states


STEPS, STATES = script()
VECTORS = {(id, version): tokens(id, version) for _, ids, version in STEPS for id in ids}


def perform(index, method, ids, version):
    if method == "add":
        index.add(ids, [VECTORS[id, version] for id in ids], metadata=[{"version": version}] * len(ids))
    elif method == "update":
        index.update(ids, set={"note": "updated"})
    elif method == "delete":
        index.delete(ids)
    else:
        index.optimize()


def contents(index):
    found = {id: index.get(id) for id in index.ids()}
    assert len(found) == len(index)
    for id, document in found.items():
        assert abs(document.vectors - VECTORS[id, document.metadata["version"]]).max() < 0.1
    assert {hit.id for hit in index.search(np.ones((2, DIM)), 200)} == set(found)
    return {id: (each.metadata["version"], each.metadata.get("note")) for id, each in found.items()}


def at_line(number, act):
    """Call `act` once `number` lines of the store's write path have run. Returns the line counter."""
    lines, files = (
        count(),
        ("store.py", "transaction.py", "storage.py", "write_lock.py", "catalog.py", "maintenance.py"),
    )

    def line(frame, event, _):
        if event == "line" and next(lines) == number:
            act()
        return line

    def call(frame, *_):
        code = frame.f_code
        return line if code.co_filename.endswith(files) and code.co_name[0] != "<" else None

    sys.settrace(call)
    return lines


def interrupt():
    raise KeyboardInterrupt


def resize(folder, size):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"remount,size={size}", "tmpfs", folder], check=True)


@contextmanager
def place(how):
    with tempfile.TemporaryDirectory() as folder:
        if how == "full":
            subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
        try:
            yield folder
        finally:
            if how == "full":
                subprocess.run(["umount", "--lazy", folder], check=True)


def write(folder, how, moment, acknowledge):
    if how == "timer":
        signal.setitimer(signal.ITIMER_REAL, moment)  # its default action ends the process at once
    elif how == "full":
        resize(folder, moment)
    elif how == "limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (moment, resource.RLIM_INFINITY))
    else:
        at_line(moment, interrupt if how == "interrupt" else lambda: os.kill(os.getpid(), signal.SIGKILL))
    index, done = None, 0
    try:
        index = Index(folder, threads=1)
        for step in STEPS:
            perform(index, *step)
            done += acknowledge()
    except (KeyboardInterrupt, OSError):
        if how not in ("interrupt", "limit", "full"):
            raise
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    if how == "full":
        resize(folder, 1 << 26)
    if index is not None and done < len(STEPS):  # the same object must still be right, and still write
        assert contents(index) in STATES[done : done + 2]
        perform(index, *STEPS[done])
        acknowledge()


def trial(how, moment):
    with place(how) as folder:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                write(folder, how, moment, lambda: os.write(writing, b"."))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            done = len(pipe.read())
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL, -signal.SIGALRM), (how, moment, status)
        with Index(folder, threads=1) as index:
            assert contents(index) in STATES[done : done + 2], (how, moment)
            index.check()
            index.delete(["never added"])  # any write clears away what was left
            assert {file.name for file in Path(folder).glob("*.latefold")} == set(
                index.store.snapshot.files()
            )
        return STEPS[done][0] if done < len(STEPS) else "finished"


def undisturbed():
    """Run every step, and say how many seconds that took."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, Index(folder, threads=1) as index:
        for step in STEPS:
            perform(index, *step)
        sys.settrace(None)
        seconds = time.perf_counter() - start
        assert contents(index) == STATES[-1] and len(index.store.snapshot.trained.partitions) > 1
    return seconds


def main(how, trials):
    undisturbed()  # loads the kernels
    seconds, counter = undisturbed(), at_line(-1, None)
    undisturbed()
    lines = next(counter)
    shares = np.random.default_rng(1).random(trials)
    moments = {
        "timer": shares * seconds + 1e-4,
        "limit": (1000 * 400**shares).astype(int),
        "full": (4096 + 1_600_000 * shares).astype(int),
    }
    during = Counter(trial(how, moment) for moment in moments.get(how, (shares * lines).astype(int)).tolist())
    print(f"{trials} survived: {dict(during)}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
