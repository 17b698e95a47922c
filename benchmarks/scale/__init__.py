"""Search time against the size of a real collection: `python -m benchmarks.scale --help`."""
