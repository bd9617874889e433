"""The docs' examples run as written, in the demo's folder, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tokenloom import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS_MORE = re.compile(r"gs://|s3://|--dataset|dataset:|--push-to-hub|--runner|^make |pip install|wiki", re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run([sys.executable, ROOT / "examples/demo.py", folder], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/commands.md", "docs/cleaning.md", "docs/phases.md", "docs/python.md"]
)
def test_examples_that_need_no_account(demo, tmp_path, page):
    folder = shutil.copytree(demo, tmp_path / "demo")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    ran = 0
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        if language == "console":
            language, code = "sh", "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.MULTILINE))
        if NEEDS_MORE.search(code):
            continue
        if language == "yaml":
            (folder / code.split()[1]).write_text(code)
        elif language in ("sh", "python"):
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            subprocess.run(command, cwd=folder, env=environment, check=True)
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    flags = {flag for command in cli.tokenloom.commands.values() for each in command.params for flag in each.opts}
    assert [flag for flag in sorted(flags) if flag.startswith("--") and flag not in manual] == []
