"""verify: whether a finished folder is what its manifest says."""
