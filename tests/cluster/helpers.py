"""One mix that uses every stage, and the four jobs on it, for comparing runners."""

import gzip
import json
import random
import re
import subprocess
import time
from contextlib import contextmanager

import psutil
import yaml

from corpusio import storage
from tests.crawls import page, response
from tests.helpers import ALL_FORMATS, Outcome, sentences
from tests.quality.support import PROSE

RECIPE = {
    "name": "mix",
    "format": ALL_FORMATS.split(","),
    "unit": "tokens",
    "train_units": 9000,
    "units_per_shard": 3000,
    "max_length": 32,
    "dedup": True,
    "sources": [
        {"name": "web", "path": "web", "weight": 2, "validation_units": 300},
        {"name": "thai", "path": "thai.jsonl", "weight": 1, "validation_units": 200},
    ],
}


def put_rows(folder, name, texts, **fields):
    storage.write(str(folder), name, "".join(json.dumps({"text": text, **fields}) + "\n" for text in texts).encode())
    return storage.join(str(folder), name)


def put_mix(folder, bpe):
    """The recipe's URL. Its first source is large enough to be several pieces, and both hold duplicates."""
    web = sentences(600, "web")
    for number in range(3):
        put_rows(folder, f"web/{number}.jsonl", [*web[number::3], web[0]], padding=" " * 4000)
    put_rows(folder, "thai.jsonl", [f"ภาษาไทยไม่มีช่องว่าง {text}" for text in sentences(200, "th")] + web[:20])
    storage.write(str(folder), "mix.yaml", yaml.safe_dump(RECIPE | {"tokenizer": str(bpe)}).encode())
    return storage.join(str(folder), "mix.yaml")


def files_in(folder):
    return {entry.url.removeprefix(f"{folder}/"): storage.read(entry) for entry in storage.walk(str(folder))}


def run_job(run, job, recipe, folder, *flags):
    """What a job gives that no runner may change. Scratch left in its folder would show here too."""
    if job == "count":
        counts = run("count", "--recipe", recipe, "--json", *flags).json
        return {key: counts[key] for key in ("totals", "rows", "sources", "shards")}
    if job == "verify":
        return run("verify", f"{folder}/prepare", "--json", *flags).json
    shards = ["--num-shards", 3] if job == "export" else []
    done = run(job, "--recipe", recipe, "--output", f"{folder}/{job}", *shards, *flags)
    assert done.code == 0, done.err
    files = files_in(f"{folder}/{job}")
    manifest = json.loads(files.pop("manifest.json"))
    for name in ("token-counts.json", "recipe.yaml"):  # they describe the run
        files.pop(name, None)
    for path in files:
        if path.startswith("evidence/"):  # it names the input's files, which are in each test's own store
            text = gzip.decompress(files[path]) if path.endswith(".gz") else files[path]
            files[path] = text.replace(str(recipe).rpartition("/")[0].encode(), b"")
    return files, manifest["shards"]


def command(*start, **options):
    """Like `run_command`, for another way to start Tokenloom."""

    def run(*arguments):
        done = subprocess.run(
            list(map(str, [*start, *arguments])), capture_output=True, text=True, timeout=900, **options
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.1)
    raise TimeoutError(condition)


def listening(pid):
    return [each.laddr for each in psutil.Process(pid).net_connections() if each.status == psutil.CONN_LISTEN]


@contextmanager
def beam_service(python, module, port_flag, **options):
    """Yields the address of one of Beam's Python servers, kept to loopback as the local runner's are."""
    start = (
        "import runpy; from pipelines.engine.local.supervisor import _listen_on_loopback_only as confine; confine(); "
        f"runpy.run_module('apache_beam.runners.{module}', run_name='__main__', alter_sys=True)"
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([python, "-P", "-c", start, f"{port_flag}=0"], **quiet, **options)
    try:
        addresses = wait_for(lambda: listening(process.pid))
        assert all(address.ip.removeprefix("::ffff:") in ("127.0.0.1", "::1") for address in addresses)
        yield f"localhost:{addresses[0].port}"
    finally:
        started = [process, *process.children(recursive=True)]
        for each in started:
            if each.is_running():
                each.kill()
        process.wait()


_PLUGIN = """
import os, time

def shout(row, least):
    import voice
    if row["url"].endswith("/2/50") and (held := os.environ.get("HELD")):
        open(held, "w").close()
        time.sleep(600)
    return row | {"text": voice.loud(row["text"])} if row["text"][least:] else None
"""


def _article(seed):
    """English enough for FineWeb's rules."""
    chance, words = random.Random(seed), re.findall(r"\w+", PROSE.lower())
    return "</p><p>".join(f"{' '.join(chance.sample(words, 12))}." for _ in range(chance.randint(3, 20)))


def with_plugin(data, code):
    """A crawl's job, whose last step is in a plugin that imports a module beside it. With HELD set, it stalls halfway.

    Each file is a piece, and ends with near copies of its neighbour's pages.
    """
    for number in range(3):
        texts = [_article(f"{number} {row}") for row in range(80)]
        texts += [f"{_article(f'{(number + 1) % 3} {row}')} The end." for row in range(20)]
        records = [response(page(text), url=f"https://a.example/{number}/{row}") for row, text in enumerate(texts)]
        image = response(random.Random(number).randbytes(1 << 20), "Content-Type: image/png")
        storage.write(str(data), f"{number}.warc.gz", b"".join([*records, image]))
    storage.write(str(code), "voice.py", b"def loud(text): return text.upper()")
    storage.write(str(code), "mine.py", _PLUGIN.encode())
    steps = ["--step", "fineweb", "--plugin", code / "mine.py", "--step", "shout:least=500"]
    return ["prepare", data, *steps, "--near-dedup", "--validation-units", 500, "--units-per-shard", 5000]
