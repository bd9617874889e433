"""The job that the clusters of several hosts must get right: a second phase, with budgets and near-duplicates."""

import re
import uuid

import yaml

from tests.cluster.helpers import files_in
from tests.cluster.network import NODES
from tests.helpers import run_command, write_jsonl
from tests.jobs.support import dropped
from tests.jobs.test_cleaning import edited, prose

_SELECTION = {"Measuring", "Comparing with earlier folders", "Finding near-duplicates", "Selecting"}


def _files(output):
    """Less the number of shards that an earlier attempt had written, which describes the run."""
    files = files_in(output)
    return files | {"token-counts.json": re.sub(rb'"reused": \d+', b"", files["token-counts.json"])}


class Phase:
    def __init__(self, folder, bpe):
        texts = prose(400)
        rows = texts + [edited(text) for text in texts[::4]] + texts[::9]
        # The padding makes a dozen pieces of it.
        web = write_jsonl(folder / "web.jsonl", [{"text": text, "pad": " " * 22_000} for text in rows])
        news = write_jsonl(folder / "news.jsonl", prose(100, seed=1))
        sources = [
            {"name": "web", "path": str(web), "weight": 4, "validation_units": 2000},
            {"name": "news", "path": str(news), "weight": 1},
        ]
        first = {"name": "first", "tokenizer": str(bpe), "unit": "tokens", "train_units": 20_000, "sources": sources}
        second = {"name": "second", "train_units": 84_000, "units_per_shard": 6000, "format": ["megatron", "jsonl"]}
        second = first | second | {"near_dedup": True, "after": str(folder / "first")}
        for recipe in (first, second):
            self.recipe, output = folder / f"{recipe['name']}.yaml", folder / recipe["name"]
            self.recipe.write_text(yaml.safe_dump(recipe))
            done = run_command("prepare", "--recipe", self.recipe, "--output", output)
            assert done.code == 0, done.err
        assert {"near_duplicate", "seen", "over_budget"} <= dropped(output).keys()
        self._files, self._folder = _files(output), folder

    def new_output(self):
        """Beside the first phase, since a manifest also gives the way from one to the other."""
        return self._folder / uuid.uuid4().hex

    def check(self, output, watch):
        """It has the local runner's bytes and nothing else, and the nodes did all the work, selection included."""
        assert _files(output) == self._files
        assert not watch.events("done", driver=True)
        assert {each.host for each in watch.events("done")} == set(NODES)
        assert {each.label for each in watch.events("done")} >= _SELECTION | {"Encoding", "Shuffling", "Writing"}
