"""--fim and --group-by against the same job without them."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.cases import MOST_MEMORY, OUT, Case, Side, _tokenloom
from benchmarks.corpus import ensure
from tokenizer.code_tokens import CODE_TOKENS

_REPOSITORIES = 5000


def _path(number: int) -> str:
    return f"drivers/part/file{number:07d}.c"


def _tokenizer(work: Path) -> Path:
    """GPT-2's, with the tokens for code."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    tokenizer.add_special_tokens(list(CODE_TOKENS))
    tokenizer.save(str(path := work / "coder.json"))
    return path


def _in_repositories(root: Path, work: Path) -> Path:
    """The corpus has only ids, so its rows are dealt out. Every repository then lies in every file."""
    if not (folder := work / "repositories").exists():
        folder.mkdir()
        for file in sorted(ensure(root, "code").glob("*.jsonl")):
            with (folder / file.name).open("w") as sink:
                for row in map(json.loads, file.read_bytes().splitlines()):
                    number = int(row["id"].rpartition("/")[2])
                    row |= {"repo": f"owner/repo{number % _REPOSITORIES}", "path": _path(number)}
                    sink.write(json.dumps(row, ensure_ascii=False) + "\n")
    return folder


def _case(flags: str, shared: str, slower: float | None, root: Path, work: Path) -> Case:
    grouped = "--group-by" in flags
    corpus, tokenizer = _in_repositories(root, work) if grouped else ensure(root, "code"), _tokenizer(work)

    def side(more: str, header: int = 0) -> Side:
        def text_bytes(_: Path, printed: str) -> int:
            counts = json.loads(printed)
            return counts["totals"]["bytes"] - header * counts["rows"]["read"]

        options = "--tokenizer", tokenizer, "--format", "llmc", "--output", OUT, *more.split()
        return Side(_tokenloom("prepare", corpus, *options), text_bytes)

    ours = side(both := f"{flags} {shared}".strip(), grouped * len(_path(0) + "\n"))
    return Case(f"`prepare {both}`, code", f"without `{flags}`", ours, side(shared), slower=slower, memory=MOST_MEMORY)


CASES: dict[str, Callable[[Path, Path], Case]] = {
    "fim": partial(_case, "--fim 0.5", "", 1.4),
    "fim-packed": partial(_case, "--fim 0.5", "--pack 4096", 1.4),
    "group-by": partial(_case, "--group-by repo", "", 2),
    "repositories": partial(_case, "--group-by repo --fim 0.5", "--pack 8192", None),
}
