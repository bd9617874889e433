"""The user's own steps: a function from a plugin or from Python, and how its code reaches the workers."""
