name: files
tokenizer: /tmp/corpus/tokenizer
format:
- jsonl
- llmc
unit: tokens
pack: 128
fim: 0.5
group_by: repo
sources:
- name: files
  path:
  - /tmp/corpus/files.jsonl
# Once you edit this file, Tokenloom never replaces it. 91d2b3692828206b
