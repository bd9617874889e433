"""Texts compared as words: evaluation items found in documents, and near-duplicates. NumPy only."""
