"""Runs BERT, XLM-RoBERTa and ModernBERT checkpoints on the CPU, in int8, without torch."""

from .backbone import OnnxBackbone

__all__ = ["OnnxBackbone"]
