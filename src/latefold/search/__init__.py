"""How a search runs: its stages, how deep it goes, what it costs, and how scores are fused."""
