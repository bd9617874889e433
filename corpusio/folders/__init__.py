"""The folders that Tokenloom writes: their manifest, index and counts, and how to read them."""
