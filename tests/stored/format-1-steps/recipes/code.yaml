path: ../files.jsonl
fim: 0.5
group_by: repo
tokenizer: ../tokenizer
format: [jsonl, llmc]
pack: 128
