"""Quantisers for tokens and for encodings, and the stored form of an encoder."""
