name: files
tokenizer: /tmp/corpus/tokenizer
format:
- jsonl
- llmc
unit: tokens
steps:
- repeated_lines
- short:
    most: 70
sources:
- name: files
  path:
  - /tmp/corpus/files.jsonl
# Once you edit this file, Tokenloom never replaces it. d13a86834fadf0d0
