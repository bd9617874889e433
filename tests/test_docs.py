"""The manual's examples run as written in the demo's folder, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.network import needs_root, network
from tests.cluster.slurm import SlurmCluster
from tests.manual import Reader, blocks, commands, first_missing
from tokenloom import cli

ROOT = Path(__file__).parents[1]
README, INDEX = ROOT / "README.md", ROOT / "docs/README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
ON_SLURM = [page for page in GUIDES if "$ sbatch" in page.read_text()]
# The trainers' tests run the lines of formats.md.
REFERENCE = [
    page
    for page in sorted(ROOT.glob("docs/reference/*.md"))
    if page.name != "formats.md" and {"sh", "console", "python"} & dict(blocks(page.read_text())).keys()
]
FOR_USERS = [README, INDEX, *sorted(ROOT.glob("docs/*/*.md"))]
FLAGS_OF_OTHERS = {
    "Beam": "--project --region --parallelism",
    "Dask": "--nworkers --nthreads --memory-limit",
    "examples/train.py": "--stop --resume",
    "LitGPT": "--data",
    "Megatron": "--data-path --train-data-path --valid-data-path --data-cache-path --tokenizer-type --tokenizer-model "
    "--seq-length --reset-position-ids --reset-attention-mask --eod-mask-loss",
    "sbatch": "--wait --nodes --exclusive --mem --no-kill --wrap",
    "torchrun": "--standalone --nproc-per-node",
}


def name(page):
    return str(page.relative_to(ROOT))


def links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, anchor


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run([sys.executable, ROOT / "examples/demo.py", folder], check=True)
    return folder


@pytest.fixture
def folder(demo, tmp_path):
    return shutil.copytree(demo, tmp_path / "demo")


@pytest.mark.slow
@pytest.mark.parametrize("page", [*(page for page in GUIDES if page not in ON_SLURM), *REFERENCE], ids=name)
def test_a_page_runs_and_prints_what_it_shows(folder, page):
    assert Reader(folder).follow(blocks(page.read_text()))


@pytest.mark.slow
@needs_root
@pytest.mark.parametrize("page", ON_SLURM, ids=name)
def test_a_guide_runs_on_slurm(folder, tmp_path, page):
    with network(tmp_path) as hosts:
        reader = Reader(folder, hosts.on("head", folder), SlurmCluster(hosts).variables)
        assert reader.follow(blocks(page.read_text()))


@pytest.mark.slow
def test_the_readme_runs_and_prints_what_it_shows(folder):
    after_make = [(language, code) for language, code in blocks(README.read_text()) if not code.startswith("make ")]
    assert Reader(folder).follow(after_make)


def test_a_console_block_is_commands_and_their_output():
    assert commands("$ a \\\n  b\none\n\ntwo\n$ c\n") == [("a \\\n  b", ["one", "", "two"]), ("c", [])]


@pytest.mark.parametrize(
    ("shown", "missing", "missing_with_other_data"),
    [
        (["train 28 300,000", "", "Shards: 3 (2.9 MB), in .../out"], None, None),
        (["train 29 300,000"], "train 29 300,000", None),
        (["train 28 200,000"], "train 28 200,000", "train 28 200,000"),
        (["Shards: 4 (3.0 MB), in .../out"], "Shards: 4 (3.0 MB), in .../out", None),
        (["validation 2 5,000", "train 28 300,000"], "train 28 300,000", "train 28 300,000"),
    ],
)
def test_shown_output_is_compared_with_what_was_printed(shown, missing, missing_with_other_data):
    printed = "train      28  300,000\nvalidation  2    5,000\nShards: 3 (3.0 MB), in /data/out\n"
    assert first_missing(shown, printed, same_data=True) == missing
    assert first_missing(shown, printed, same_data=False) == missing_with_other_data


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for linked, anchor in links(page):
        assert linked.exists(), linked
        if anchor:
            prose = re.sub(r"^```.*?^```", "", linked.read_text(), flags=re.MULTILINE | re.DOTALL)
            headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_index_leads_to_every_page():
    assert INDEX in dict(links(README))
    assert set(PAGES) - dict(links(INDEX)).keys() - {README, INDEX} == set()


@pytest.mark.parametrize("page", [*FOR_USERS, ROOT / "CHANGELOG.md"], ids=name)
def test_every_flag_that_a_page_names_exists(page):
    parameters = [each for command in cli.tokenloom.commands.values() for each in command.params]
    ours = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    named = re.findall(r"(?<![\w-])--[a-z][\w.-]*\w", page.read_text())
    hyphenated = {flag for flag in named if not {"_", "."} & set(flag)}  # the others are Beam's, or LitGPT's
    assert hyphenated - ours - {"--help"} - set(" ".join(FLAGS_OF_OTHERS.values()).split()) == set()
