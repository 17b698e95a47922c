"""Token sets, documents, filters and errors: the types that every layer shares, and their validation."""
