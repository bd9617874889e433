"""export: any input, or the Documents of a pipeline, to a folder of JSONL shards."""
