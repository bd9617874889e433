"""From rows to shards: spooling, cutting and writing, in a folder that the job owns."""
