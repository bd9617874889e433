"""A wheel of the Tokenloom that is running, for workers that start from Beam's stock image.

It is made of the imported files, since an installed package has no setup.py to build from.
"""

import base64
import hashlib
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pipelines.engine.scratch import HOME, source_files


def _pinned() -> Iterator[Requirement]:
    """Each dependency, at the version that this process has."""
    for requirement in map(Requirement, metadata.requires("tokenloom") or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            with suppress(metadata.PackageNotFoundError):
                requirement.specifier = SpecifierSet(f"=={Version(metadata.version(requirement.name)).public}")
            yield requirement


def _record(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}"


def build_wheel(folder: str) -> Path:
    version = metadata.version("tokenloom")
    files = {path.relative_to(HOME).as_posix(): path.read_bytes() for path in source_files()}
    info = f"tokenloom-{version}.dist-info"
    described = {
        "METADATA": [
            "Metadata-Version: 2.1",
            "Name: tokenloom",
            f"Version: {version}",
            *(f"Requires-Dist: {requirement}" for requirement in _pinned()),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Generator: tokenloom", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "tokenloom = tokenloom.cli:main"],
    }
    files |= {f"{info}/{name}": "\n".join([*lines, ""]).encode() for name, lines in described.items()}
    files[f"{info}/RECORD"] = "\n".join([*(_record(*file) for file in files.items()), f"{info}/RECORD,,", ""]).encode()
    wheel = Path(folder, f"tokenloom-{version}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED)
    return wheel
