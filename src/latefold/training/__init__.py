"""What an index learns from its documents: centres, codecs, strata, and when they have drifted."""
