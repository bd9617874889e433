"""audit: how much of some evaluation sets, or of a folder's own validation, is in training data."""
