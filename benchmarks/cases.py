"""The comparisons: two commands each, and what their outputs must agree on."""

import gzip
import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import xxhash

from benchmarks.corpus import ensure

EOT = 50256
_SIGNATURE = 8 * 8 + 4  # bytes of a document in one of datatrove's buckets. It skips the few under five words
MOST_MEMORY = 500e6
OUT = "{out}"  # stands for a fresh folder in a command


@dataclass(frozen=True)
class Side:
    command: list[str]
    result: Callable[[Path, str], object]  # from its folder and what it printed
    reaps_workers: bool = True  # if not, their memory goes unseen


@dataclass(frozen=True)
class Case:
    work: str
    against: str
    ours: Side
    theirs: Side
    faster: float | None = None  # a target: at least so many times as fast
    slower: float | None = None  # or: at most so many times the time
    memory: float | None = None  # a target too: under so many bytes a process


def _header_bytes(file: Path) -> int:
    if file.parent.name == "litdata":
        return 4 * (int(np.fromfile(file, "<u4", 1)[0]) + 2)
    return 1024 * (file.parent.name == "llmc")


def _ids(folder: Path, pattern: str) -> Iterator[np.ndarray]:
    return (np.fromfile(file, "<u2", offset=_header_bytes(file)) for file in sorted(folder.glob(pattern)))


def _documents(pattern: str) -> Callable[[Path, str], object]:
    """Each document's ids, in any order and on either side of its marker."""

    def result(folder: Path, _: str) -> object:
        ids = np.concatenate(list(_ids(folder, pattern)))
        parts = (part[part != EOT] for part in np.split(ids, np.flatnonzero(ids == EOT)))
        return sorted(xxhash.xxh3_64_intdigest(part) for part in parts if len(part))

    return result


def _stream(pattern: str) -> Callable[[Path, str], object]:
    """All the ids in order, without markers."""

    def result(folder: Path, _: str) -> object:
        digest = xxhash.xxh3_128()
        for ids in _ids(folder, pattern):
            digest.update(ids[ids != EOT])
        return digest.hexdigest()

    return result


def _rows(folder: Path) -> list[dict]:
    return [json.loads(line) for file in sorted(folder.rglob("*.jsonl.gz")) for line in gzip.open(file)]


def _text(folder: Path, _: str) -> object:
    """Without whitespace, some of which words-segmentation drops."""
    return "".join("".join(row["text"].split()) for row in _rows(folder))


def _tokens(_: Path, printed: str) -> object:
    return json.loads(printed)["training_tokens_count"]


def _rows_read(_: Path, printed: str) -> int:
    return json.loads(printed)["rows"]["read"]


def _items(files: list[Path], work: Path) -> Path:
    """An evaluation set the size of GSM8K: 50 words from every 20th document that has so many plain ones."""
    documents = (json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()[::20])
    passages = (text.split()[:50] for text in documents)
    texts = [" ".join(words) for words in passages if sum(map(str.isalpha, words)) >= 20]
    (path := work / "items.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def _tokenloom(*arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name("tokenloom")), *map(str, arguments), "--json"]


def _peer(*arguments: object) -> list[str]:
    name, corpus, *rest = map(str, arguments)
    return [sys.executable, "-P", str(Path(__file__).with_name("peers.py")), name, corpus, OUT, *rest]


def _derived(folder: Path, files: list[Path], write: Callable[[Path, Path], object]) -> Path:
    folder.mkdir(exist_ok=True)
    for file in files:
        write(file, folder / file.stem)
    return folder


def cases(root: Path, work: Path) -> dict[str, Callable[[], Case]]:
    """By name. Each makes its input when called."""
    from huggingface_hub import hf_hub_download

    gpt2, t5 = (hf_hub_download(name, "tokenizer.json") for name in ("openai-community/gpt2", "google-t5/t5-small"))

    def files(name: str) -> list[Path]:
        return sorted(ensure(root, name).glob("*.jsonl"))

    def llmc(corpus: Path, *more: object) -> list[str]:
        return _tokenloom("prepare", corpus, "--tokenizer", gpt2, "--format", "llmc", "--output", OUT, *more)

    def in_order(corpus: Path, *more: object) -> Side:
        return Side(llmc(corpus, "--no-shuffle", *more), _stream("llmc/*.bin"))

    def count(corpus: Path, tokenizer: str = gpt2) -> Side:
        return Side(_tokenloom("count", corpus, "--tokenizer", tokenizer), _tokens)

    def versus(peer: str, against: str, pattern: str, faster: float | None = None) -> Case:
        ours = Side(llmc(english := ensure(root, "english"), "--no-shuffle"), _documents("llmc/*.bin"))
        theirs = Side(_peer(peer, english, gpt2), _documents(pattern), reaps_workers=False)
        return Case("`prepare --no-shuffle` to `llmc`, english", against, ours, theirs, faster, memory=MOST_MEMORY)

    def versus_limit() -> Case:
        theirs = Side(_peer("gigatoken", code := ensure(root, "code"), gpt2), _stream("ids.bin"))
        name = "`prepare --no-shuffle` to `llmc`, code"
        return Case(name, "bare gigatoken", in_order(code), theirs, slower=1.3, memory=MOST_MEMORY)

    def counting() -> Case:
        command = _peer("gigatoken", code := ensure(root, "code"), gpt2)
        theirs = Side(command, lambda folder, _: (folder / "ids.bin").stat().st_size // 2)
        return Case("`count`, five units, code", "bare gigatoken", count(code), theirs, slower=0.9, memory=MOST_MEMORY)

    def with_validation(*more: object, budget: int | None = None) -> Side:
        def exact(folder: Path, printed: str) -> object:
            train, held = (sum(map(len, _ids(folder, f"llmc/*_{split}_*.bin"))) for split in ("train", "val"))
            is_exact = (train, held) == (budget or _tokens(folder, printed), 5_000_000)
            return _rows_read(folder, printed) if is_exact else object()  # which equals nothing

        more += ("--train-units", budget) if budget else ()
        return Side(llmc(ensure(root, "code"), "--validation-units", "5M", *more), exact)

    def shuffled(name: str, slower: float, budget: int | None = None) -> Case:
        ours = with_validation("--no-decontaminate-validation", budget=budget)
        theirs = Side(llmc(ensure(root, "code"), "--no-shuffle"), _rows_read)
        return Case(name, "our `--no-shuffle`", ours, theirs, slower=slower, memory=MOST_MEMORY)

    def near_copies() -> Case:
        ours, theirs = with_validation(), with_validation(flag := "--no-decontaminate-validation")
        name = "shuffled, with near copies of 5M of validation kept out, code"
        return Case(name, f"`{flag}`", ours, theirs, slower=1.4, memory=MOST_MEMORY)

    def larger() -> Case:
        """Copies of the files, until there are 4 GB. Links would not do, since a file is read once."""
        (folder := work / "larger").mkdir()
        size, code = 0, ensure(root, "code")
        for number, file in enumerate(cycle(files("code"))):
            shutil.copyfile(file, folder / f"{number}.jsonl")
            if (size := size + file.stat().st_size) >= 4e9:
                break

        def whole(corpus: Path) -> Side:
            rows = sum(file.read_bytes().count(b"\n") for file in corpus.glob("*.jsonl"))
            return Side(llmc(corpus), lambda _, printed: json.loads(printed)["totals"]["documents"] == rows or corpus)

        return Case(
            "shuffled `prepare`, 4 GB of code", "the same, 1.27 GB", whole(folder), whole(code), memory=MOST_MEMORY
        )

    def cleaning(flag: str, slower: float) -> Case:
        more = [flag, *([_items(files("english"), work)] if flag == "--decontaminate" else [])]
        ours, theirs = (Side(llmc(ensure(root, "code"), *flags), _rows_read) for flags in (more, []))
        return Case(f"shuffled `prepare {flag}`, code", "the same without it", ours, theirs, slower=slower)

    def decontamination() -> Case:
        english, items = ensure(root, "english"), _items(files("english"), work)
        texts = [json.loads(line)["text"] for line in items.read_text().splitlines()]

        def kept(folder: Path, _: str) -> object:
            left = " ".join(" ".join(row["text"].split()) for row in _rows(folder / "jsonl"))
            return [text for text in texts[::50] if text in left]

        ours = Side(_tokenloom("prepare", english, "--no-shuffle", "--decontaminate", items, "--output", OUT), kept)
        theirs = Side(_peer("datatrove_ngrams", english, items), kept, reaps_workers=False)
        return Case("`prepare --decontaminate` to `jsonl`, english", "datatrove's n-gram filter", ours, theirs, 20)

    def near_duplicates() -> Case:
        def signed(folder: Path, _: str) -> object:
            return round(sum(file.stat().st_size for file in folder.glob("signatures/bucket_000/*")) / _SIGNATURE, -3)

        command = _tokenloom(
            "prepare", english := ensure(root, "english"), "--no-shuffle", "--near-dedup", "--output", OUT
        )
        ours = Side(command, lambda folder, printed: round(_rows_read(folder, printed), -3))
        theirs = Side(_peer("datatrove_minhash", english), signed, reaps_workers=False)
        return Case("`prepare --near-dedup` to `jsonl`, english", "datatrove's signatures alone", ours, theirs, 20)

    def packing() -> Case:
        ours, theirs = (Side(llmc(ensure(root, "code"), *flags), _tokens) for flags in (["--pack", 2048], []))
        return Case("shuffled `prepare --pack 2048`, code", "the same without it", ours, theirs, slower=1.3)

    def holding_out() -> Case:
        with (data := work / "tiny.jsonl").open("w") as file:
            file.writelines(f'{{"text":"document {number}"}}\n' for number in range(3_000_000))
        command = _tokenloom("prepare", data, "--unit", "documents", "--output", OUT)
        half = ["--validation-units", "1.5M", "--no-decontaminate-validation"]
        ours, theirs = Side([*command, *half], _rows_read), Side(command, _rows_read)
        return Case("holding out half of 3M tiny documents", "holding out none", ours, theirs, slower=2.5)

    def words(name: str) -> Case:
        command = _tokenloom(
            "prepare", corpus := ensure(root, name), "--no-shuffle", "--max-length", 512, "--output", OUT
        )
        ours, theirs = Side(command, _text), Side(_peer("words_loop", corpus), _text)
        return Case(f"chunks of 512 words to `jsonl`, {name}", "a `words-segmentation` loop", ours, theirs, faster=6)

    def export(peer: str, against: str, faster: float | None = None) -> Case:
        ours = Side(
            _tokenloom("export", english := ensure(root, "english"), "--output", OUT), lambda out, _: _rows(out)
        )
        theirs = Side(_peer(peer, english), ours.result)
        return Case("`export` to gzip, english", against, ours, theirs, faster)

    def start_up() -> Case:
        data = files("english")[0].read_bytes()
        (work / "small.jsonl").write_bytes(head := data[: data.index(b"\n", 10**6) + 1])
        ours = Side(count(work / "small.jsonl").command, lambda _, printed: json.loads(printed)["totals"]["documents"])
        theirs = Side([sys.executable, "-c", "import apache_beam"], lambda *_: head.count(b"\n"))
        return Case("`count` of 1 MB", "`import apache_beam`", ours, theirs, slower=1.7)

    def workers() -> Case:
        two, one = (in_order(ensure(root, "code"), "--workers", number) for number in (2, 1))
        return Case("`prepare --no-shuffle`, code, two workers", "one worker", two, one, 1.7, memory=MOST_MEMORY)

    def stored_as(kind: str, write: Callable[[Path, Path], object]) -> Case:
        ours, theirs = in_order(_derived(work / kind, files("english"), write)), in_order(root / "english")
        return Case(f"`prepare --no-shuffle`, english as {kind}", "plain JSONL", ours, theirs)

    def write_gzip(file: Path, stem: Path) -> None:
        stem.with_suffix(".jsonl.gz").write_bytes(gzip.compress(file.read_bytes(), 6))

    def write_parquet(file: Path, stem: Path) -> None:
        from pyarrow import json, parquet

        parquet.write_table(json.read_json(file), stem.with_suffix(".parquet"), row_group_size=1000)

    def slow_path() -> Case:
        part = _derived(
            work / "part", files("english")[:2], lambda f, to: to.with_suffix(".jsonl").write_bytes(f.read_bytes())
        )
        theirs = Side(_peer("reference", part, t5), _tokens)
        ours = Side([*count(part, t5).command, "--engine", "tokenizers"], _tokens)
        return Case("`count` with T5 (slow path), 32 MB of english", "`tokenizers` alone", ours, theirs)

    return {
        "datatrove": lambda: versus("datatrove", "datatrove, two workers", "*.ds", faster=15),
        "litdata": lambda: versus("litdata", "LitData, two workers", "litdata/*.bin"),
        "limit": versus_limit,
        "count": counting,
        "shuffle": lambda: shuffled("shuffled, with 5M of validation, near copies unchecked, code", 1.4),
        "budget": lambda: shuffled("the same, with a budget of 600M", 1.6, 600_000_000),
        "near-copies": near_copies,
        "workers": workers,
        "larger": larger,
        "validation": holding_out,
        "decontaminate": lambda: cleaning("--decontaminate", 1.7),
        "near-dedup": lambda: cleaning("--near-dedup", 1.6),
        "pack": packing,
        "datatrove-ngrams": decontamination,
        "datatrove-minhash": near_duplicates,
        "words-english": lambda: words("english"),
        "words-world": lambda: words("world"),
        "export": lambda: export("to_json", "`datasets`' `to_json`, two processes", faster=3),
        "export-zlib": lambda: export("to_json_without_isal", "the same, where isal is not installed"),
        "start-up": start_up,
        "gzip": lambda: stored_as("gzip", write_gzip),
        "parquet": lambda: stored_as("Parquet", write_parquet),
        "slow-path": slow_path,
    }
