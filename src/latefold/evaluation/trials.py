"""The results of `tune`, and how they are printed and plotted."""

import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..core.extras import require
from ..training.trained_state import Shape


@dataclass(frozen=True)
class Trial:
    """The recall, size and cost of one shape of the encoding."""

    shape: Shape  # repetitions, buckets, block
    curve: dict[int, float]  # recall in the sample, by the number of candidates
    candidates: float  # how many the sample needs to reach the target recall
    bytes: int  # the whole index's estimated size
    work: float  # a query's estimated cost on the whole index, in tokens scored

    @property
    def name(self) -> str:
        return " x ".join(map(str, self.shape))

    def recall_at(self, candidates: float) -> float:
        return float(np.interp(np.log(candidates), np.log(list(self.curve)), list(self.curve.values())))


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. Print it, plot it, or read its fields."""

    documents: int
    sampled: int
    queries: int
    query_kind: str
    k: int
    recall: float
    trials: list[Trial]  # smallest first
    current: Trial
    knee: Trial
    applied: bool

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw recall against candidates and against size, and the knee, as a .png, .svg or .pdf."""
        # A bare Figure needs no display, and leaves the caller's pyplot alone.
        figure = require("matplotlib.figure", extra="eval").Figure(figsize=(14, 4.4), layout="constrained")
        by_depth, by_size, by_work = figure.subplots(1, 3)
        depth, current, knee = round(self.current.candidates), self.current, self.knee
        for trial in self.trials:
            roles = " and ".join(role for role, one in (("current", current), ("knee", knee)) if one is trial)
            color = "tab:orange" if trial is knee else "tab:blue" if trial is current else "0.75"
            style = {"color": color, "zorder": 3 if roles else 2}
            label = f"{roles}: {trial.name}" if roles else None
            by_depth.plot(
                list(trial.curve), list(trial.curve.values()), lw=2 if roles else 1, label=label, **style
            )
            by_size.scatter(trial.bytes / 1e6, trial.recall_at(depth), **style)
            by_work.scatter(trial.bytes / 1e6, trial.work / current.work, **style)
        for axes in (by_depth, by_size):
            axes.axhline(self.recall, color="0.4", lw=1, ls=":")
        size, recall = "estimated size of the index (MB)", f"recall@{self.k}"
        by_depth.set(xscale="log", xlabel="candidates", ylabel=recall, title="Recall against candidates")
        by_size.set(xlabel=size, ylabel=f"{recall} at {depth:,} candidates", title="Recall against size")
        by_work.set(xlabel=size, ylabel="estimated work of a query (current = 1)", title="Work against size")
        by_depth.legend(title="repetitions x buckets x block", loc="lower right")
        figure.suptitle(f"{self.queries:,} {self.query_kind} on {self.sampled:,} documents")
        figure.savefig(path, dpi=120)

    def __str__(self) -> str:
        lines = [
            f"Candidates that hold {self.recall:.1%} of the exact top {self.k} by the stored tokens, for "
            f"{self.queries:,} {self.query_kind} on {self.sampled:,} of {self.documents:,} documents:",
            "repetitions  buckets  block  candidates   work   size",
        ]
        for trial in self.trials:
            marks = [name for name in ("current", "knee") if getattr(self, name) is trial]
            work, size = trial.work / self.current.work, trial.bytes / self.current.bytes
            row = "{:>11}{:>9}{:>7}{:>12.0f}".format(*trial.shape, trial.candidates)
            lines.append(f"{row}{work:>6.2f}x{size:>6.2f}x  {', '.join(marks)}".rstrip())
        state = "was applied" if self.applied else "was not applied"
        state = "is the current shape" if self.knee is self.current else state
        return "\n".join([*lines, f"The knee, {self.knee.name}, {state}."])
