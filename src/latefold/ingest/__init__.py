"""From texts, pages and folders to documents that are ready to store."""
