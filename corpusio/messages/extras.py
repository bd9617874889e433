"""How to install an optional package, from any folder, for the Python that is running."""

import shlex
import sys
from importlib.util import find_spec

# As setup.py has them. They are named one by one, since an extra's own name needs the checkout.
EXTRAS = {
    "fasttext": ["fasttext-community>=0.11"],
    "perplexity": ["torch", "transformers>=5"],
    "slurm": ["dask>=2026.1", "distributed>=2026.1"],
    "trafilatura": ["trafilatura>=2"],
    "words-segmentation": ["words-segmentation"],
}
_WITH_TORCH = ("perplexity", "words-segmentation")


def install_command(*packages: str) -> str:
    """An environment that uv made has no pip."""
    python = sys.executable
    installer = [python, "-m", "pip", "install"] if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    return shlex.join([*installer, *packages])


def how_to_install(extra: str) -> str:
    """The end of a message, with the command on a line of its own."""
    remedy = f"Install the {extra} extra:\n  {install_command(*EXTRAS[extra])}"
    if extra in _WITH_TORCH:
        remedy += (
            "\nOn Linux that brings torch for GPUs, of several GB. With no GPU, first install the much smaller "
            "CPU-only torch, as PyTorch's installation guide shows."
        )
    return remedy
