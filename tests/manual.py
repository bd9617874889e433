"""Following a page of the manual as a reader would.

| A block of | Is |
| `yaml` or `python` whose first line is `# NAME.ext` | saved under that name |
| `sh`, or other `python` | run |
| `console` | run a command at a time. The lines below a command must be among those it prints, in order |
| anything else | only read, like a command that needs an account |
"""

import os
import re
import subprocess
import sys
from pathlib import Path

# The demo's data is Python's own manual and library, so most numbers hold for one version only.
SHOWN_WITH = (3, 11, 7)
_BUDGET = r"\d[\d,]*,000"
_NUMBER = r"\d+(?:[,.]\d+)*"


def blocks(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(console):
    """Each command, with the lines shown below it."""
    found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
    return [(command, shown.splitlines()) for command, shown in found]


def _pattern(line, same_data):
    """`...` is any text. Spacing may differ, and so may a size, which depends on the compressor."""
    parts = []
    for part in re.findall(rf"\.\.\.|{_NUMBER}(?: [kMG]B)?|\s+|.", line.strip()):
        if part == "...":
            parts.append(".*")
        elif part.isspace():
            parts.append(r"\s+")
        elif re.fullmatch(rf"{_NUMBER} [kMG]B", part):
            parts.append(rf"{_NUMBER} [kMG]B")
        elif re.fullmatch(_NUMBER, part) and not same_data and not re.fullmatch(_BUDGET, part):
            parts.append(_NUMBER)
        else:
            parts.append(re.escape(part))
    return "".join(parts)


def first_missing(shown, printed, same_data):
    """The first shown line that was not printed. With other data, only lines that end in a budget are looked for."""
    rest = iter(printed.splitlines())
    for line in shown:
        if line.strip() and (same_data or re.search(rf" {_BUDGET}$", line)):
            pattern = _pattern(line, same_data)
            if not any(re.fullmatch(pattern, each.strip()) for each in rest):
                return line
    return None


class Reader:
    """`start` is the words that run a command on another host."""

    def __init__(self, folder, start=(), variables=None):
        self.folder, self.start = folder, start
        self.env = os.environ | (variables or {}) | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        self.env |= {"HF_DATASETS_CACHE": str(folder.parent / "datasets-cache")}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"

    def run(self, code, language="sh"):
        program = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}[language]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(
            [*self.start, *program, code], cwd=self.folder, env=self.env, text=True, timeout=900, **streams
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}"
        return done.stdout

    def follow(self, blocks):
        """Returns how many commands and scripts ran."""
        ran = 0
        for language, code in blocks:
            if language in ("yaml", "python") and (named := re.match(r"# (\S+\.\w+)\n", code)):
                (self.folder / named[1]).write_text(code)
            elif language in ("sh", "python"):
                self.run(code, language)
                ran += 1
            elif language == "console":
                for command, shown in commands(code):
                    printed = self.run(command)
                    missing = first_missing(shown, printed, sys.version_info[:3] == SHOWN_WITH)
                    assert missing is None, f"$ {command}\ndid not print\n{missing}\nbut\n{printed}"
                    ran += 1
        return ran
