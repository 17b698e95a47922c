"""Benchmarks, each run from the repository root as `python -m benchmarks.NAME`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before fastembed, or anything else, imports ONNX Runtime
