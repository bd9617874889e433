"""From what a user names to pieces of work."""
