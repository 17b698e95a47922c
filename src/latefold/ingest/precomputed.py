"""Keep two models' vectors out of one index."""

from collections.abc import Callable
from typing import Any

from ..core.messages import shorten
from ..index import Index
from ..models.binding import with_pool
from .sources import nearest
from .sync_plan import SyncPlan


def admit_vectors(
    index: Index, load_model: Callable[[], Any], pool: int, plan: SyncPlan, model: str | None
) -> None:
    """Check a plan's precomputed vectors, and record `model`, which the user says made them.

    They are stored as they are. `pool` is recorded for the texts that the model encodes.
    """
    survey = plan.survey
    widths = {file.path: width for file, width in plan.vector_files.items() if width}
    if not widths and not (model and survey.held.precomputed and not index.model):
        return
    roots = {nearest(path, survey.roots) or path for path in (*widths, *survey.held.precomputed)}
    vouched = [survey.sources[root].get("vectors_model") for root in roots]
    model = model or (vouched[0] if all(vouched) else None)
    dim, holder = index.dim, "this index holds"
    if model is not None:
        dim, holder = load_model().queries(["width"])[0].shape[1], f"the model {model!r} gives"
        if index.dim not in (None, dim):
            raise ValueError(f"{holder} vectors of width {dim}, but this index holds width {index.dim}")
    elif index.model or any(file.documents for file in plan.files):
        raise ValueError(
            f"{shorten(next(iter(widths)))} holds vectors, which mean nothing beside another model's; "
            "nothing was indexed. Name this index's model if it made them, or give them an index of their own"
        )
    for path, width in widths.items():
        if dim is None:
            dim, holder = width, f"{shorten(path)} has"
        if width != dim:
            raise ValueError(
                f"{shorten(path)} has vectors of width {width}, but {holder} width {dim}; nothing was indexed"
            )
    if widths and pool > 1:
        plan.report.warnings.append(f"Ready vectors, as in {shorten(next(iter(widths)))}, are not pooled")
    if model is not None:
        index.bind_model(with_pool(load_model().settings, pool))
        for root in roots:
            survey.sources[root]["vectors_model"] = model
