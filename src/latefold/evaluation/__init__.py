"""Measure an index on its own data, and tune its encodings, through `Index`'s public methods."""

from .report import Report, evaluate
from .trials import Trial, Tuning
from .tuning import tune

__all__ = ["Report", "Trial", "Tuning", "evaluate", "tune"]
