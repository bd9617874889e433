path: ../chats.jsonl
chat_field: messages
chat_template: ../chat.jinja
train_on: assistant
tokenizer: ../tokenizer
format: [jsonl, parquet, olmo, datatrove, mds]
pack: 128
