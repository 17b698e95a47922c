"""Other libraries' APIs, implemented with latefold's encoder and index."""
