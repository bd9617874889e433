import tempfile

import pytest

import tokenloom
from tests.helpers import ALL_FORMATS, sentences
from tests.jobs.support import recipe


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder in which this test's loaders keep their cache."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def _prepared(tmp_path_factory, bpe, **options):
    folder, own = tmp_path_factory.mktemp("loader"), {"validation_units": 150}
    mix = recipe(folder, {name: (sentences(30, name, seed), own) for seed, name in enumerate("ab")}, unit="tokens")
    options |= {"format": ALL_FORMATS, "units_per_shard": 250, "decontaminate_validation": False}
    tokenloom.prepare(recipe=mix, output=folder / "out", tokenizer=bpe, **options)
    return folder / "out"


@pytest.fixture(scope="session")
def plain(tmp_path_factory, bpe):
    return _prepared(tmp_path_factory, bpe, block_size=37)


@pytest.fixture(scope="session")
def packed(tmp_path_factory, bpe):
    return _prepared(tmp_path_factory, bpe, pack=48)
