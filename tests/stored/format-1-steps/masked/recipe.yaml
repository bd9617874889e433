name: chats
tokenizer: /tmp/corpus/tokenizer
format:
- jsonl
- parquet
- datatrove
- mds
- olmo
unit: tokens
pack: 128
chat_field: messages
chat_template: /tmp/corpus/chat.jinja
train_on: assistant
sources:
- name: chats
  path:
  - /tmp/corpus/chats.jsonl
# Once you edit this file, Tokenloom never replaces it. 9e69f2395838b94c
