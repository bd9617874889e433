path: ../files.jsonl
steps: [repeated_lines, "short:most=70"]
tokenizer: ../tokenizer
format: [jsonl, llmc]
