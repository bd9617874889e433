"""The train-tokenizer job: Beam draws a sample and counts its words, and the driver fits a vocabulary."""
