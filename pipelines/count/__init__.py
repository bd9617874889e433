"""count and recount."""
