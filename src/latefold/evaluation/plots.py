"""The pictures of a tuning."""

import os
from typing import TYPE_CHECKING

from ..core.extras import require

if TYPE_CHECKING:
    from .tuning import Tuning


def draw(tuning: "Tuning", path: str | os.PathLike[str]) -> None:
    # A bare Figure needs no display, and leaves the caller's pyplot alone.
    figure = require("matplotlib.figure", extra="eval").Figure(figsize=(14, 4.4), layout="constrained")
    by_depth, by_size, by_work = figure.subplots(1, 3)
    depth, current, knee = round(tuning.current.candidates), tuning.current, tuning.knee
    for trial in tuning.trials:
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
        axes.axhline(tuning.recall, color="0.4", lw=1, ls=":")
    size, recall = "estimated size of the index (MB)", f"recall@{tuning.k}"
    by_depth.set(xscale="log", xlabel="candidates", ylabel=recall, title="Recall against candidates")
    by_size.set(xlabel=size, ylabel=f"{recall} at {depth:,} candidates", title="Recall against size")
    by_work.set(xlabel=size, ylabel="estimated work of a query (current = 1)", title="Work against size")
    by_depth.legend(title="repetitions x buckets x block", loc="lower right")
    figure.suptitle(f"{tuning.queries:,} {tuning.query_kind} on {tuning.sampled:,} documents")
    figure.savefig(path, dpi=120)
