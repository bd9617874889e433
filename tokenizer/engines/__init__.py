"""The fast engines, a file for each kind of model. `tokenizer.fast` lists them."""
