"""What Tokenloom is compared with. Usage: python peers.py NAME CORPUS OUTPUT [TOKENIZER_JSON]"""

import gzip
import json
import os
import sys
from functools import partial
from pathlib import Path


def _files(corpus: str) -> list[str]:
    return sorted(map(str, Path(corpus).glob("*.jsonl")))


def _texts(file: str) -> list[str]:
    with open(file, "rb") as lines:
        return [json.loads(line)["text"] for line in lines]


def datatrove(corpus: str, output: str, tokenizer: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    encode = DocumentTokenizer(output, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False)
    LocalPipelineExecutor([JsonlReader(corpus), encode], tasks=2, workers=2, logging_dir=f"{output}/logs").run()


def datatrove_fineweb(crawl: str, output: str, tokenizer: str) -> None:
    """FineWeb's steps, less those for URLs and language, which download their lists and model."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import filters
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        WarcReader(crawl),
        Trafilatura(favour_precision=True, timeout=60),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        DocumentTokenizer(output, tokenizer, eos_token="<|endoftext|>"),
    ]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=f"{output}/logs").run()


def _litdata_items(tokenizer: str, file: str):
    import numpy as np
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(tokenizer)
    end = loaded.token_to_id("<|endoftext|>")
    for each in loaded.encode_batch_fast(_texts(file)):
        yield np.array([*each.ids, end], np.uint16)


def litdata(corpus: str, output: str, tokenizer: str) -> None:
    """LitData leaves tokenizing to its user. This is the quickest call of `tokenizers`, on a file at a time."""
    os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1")
    os.environ.update(DATA_OPTIMIZER_CACHE_FOLDER=f"{output}/cache", DATA_OPTIMIZER_DATA_CACHE_FOLDER=f"{output}/data")
    from litdata import TokensLoader, optimize

    items, options = partial(_litdata_items, tokenizer), {"num_workers": 2, "start_method": "fork"}
    optimize(items, _files(corpus), f"{output}/litdata", chunk_size=1 << 24, item_loader=TokensLoader(), **options)


def _hash_strings() -> None:
    """datatrove hands xxhash strings, which its current version refuses. Forked workers inherit this."""
    import xxhash

    digest = xxhash.xxh64_intdigest
    xxhash.xxh64_intdigest = lambda text: digest(text.encode())


def datatrove_minhash(corpus: str, output: str) -> None:
    """Only the first of its four steps: the signatures."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import MinhashDedupSignature
    from datatrove.pipeline.readers import JsonlReader

    _hash_strings()
    steps = [JsonlReader(corpus), MinhashDedupSignature(f"{output}/signatures")]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=f"{output}/logs", start_method="fork").run()


def datatrove_ngrams(corpus: str, output: str, items: str) -> None:
    """Its own indexer needs lighteval, so the items are hashed here with the filter's functions."""
    import numpy as np
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.text import ngrams, simplify_text

    def step() -> NGramsDecontFilter:
        return NGramsDecontFilter(output, NGramsDecontConfig(n_grams=13))

    _hash_strings()
    own = step()
    words = (own.tokenizer.word_tokenize(simplify_text(text, own.config.norm_config)) for text in _texts(items))
    hashes = [own.hash_func(" ".join(gram)) for each in words for gram in ngrams(each, 13)]
    np.array(hashes, own.config.hash_config.np_descr).tofile(f"{output}/items.index.hashes")
    steps = [JsonlReader(corpus), step(), JsonlWriter(f"{output}/jsonl")]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=f"{output}/logs", start_method="fork").run()


def gigatoken(corpus: str, output: str, tokenizer: str) -> None:
    """The limit: no markers, counts, checks or shards, and the whole corpus in memory."""
    import awkward
    from gigatoken import JsonlFileSource, Tokenizer

    ids = Tokenizer(tokenizer).encode_files(JsonlFileSource(_files(corpus)))
    awkward.to_numpy(awkward.flatten(ids)).astype("<u2").tofile(f"{output}/ids.bin")


def words_loop(corpus: str, output: str) -> None:
    from words_segmentation.pretokenizer import text_to_words

    with gzip.open(f"{output}/chunks.jsonl.gz", "wt", encoding="utf-8") as sink:
        for words in (text_to_words(text) for file in _files(corpus) for text in _texts(file)):
            for start in range(0, len(words), 512):
                sink.write(json.dumps({"text": "".join(words[start : start + 512])}, ensure_ascii=False) + "\n")


def to_json(corpus: str, output: str) -> None:
    from datasets import Dataset

    rows = Dataset.from_json(_files(corpus), cache_dir=f"{output}/cache")
    rows.to_json(f"{output}/rows.jsonl.gz", num_proc=2, compression="gzip", force_ascii=False)


def to_json_without_isal(corpus: str, output: str) -> None:
    """fsspec compresses with isal if it finds it, as it does beside Tokenloom, and otherwise with zlib."""
    sys.modules["isal"] = None
    to_json(corpus, output)


def reference(corpus: str, output: str, tokenizer: str) -> None:
    """`tokenizers` alone, on its own threads."""
    from tokenizers import Tokenizer

    loaded = Tokenizer.from_file(tokenizer)
    loaded.encode_special_tokens = True
    encoded = (loaded.encode_batch_fast(_texts(file), add_special_tokens=False) for file in _files(corpus))
    print(json.dumps({"training_tokens_count": sum(len(each) for batch in encoded for each in batch)}))


if __name__ == "__main__":
    peers = (
        datatrove,
        datatrove_fineweb,
        datatrove_minhash,
        datatrove_ngrams,
        gigatoken,
        litdata,
        words_loop,
        to_json,
        to_json_without_isal,
        reference,
    )
    {peer.__name__: peer for peer in peers}[sys.argv[1]](*sys.argv[2:])
