"""The published quality filters for web text. Where a paper leaves something open, they decide as datatrove does."""
