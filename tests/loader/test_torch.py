"""The loader under torch: in a DataLoader, and in the example that torchrun runs."""

import os
import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

import tokenloom
from tests.helpers import write_jsonl
from tests.loader.support import ALL_COLUMNS, flat

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples/train.py"


def losses(folder, ranks, *flags):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command += ["--nproc-per-node", ranks, EXAMPLE, folder, "--length", 64, *flags]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        list(map(str, command)), cwd=folder.parent, env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return {int(step): float(loss) for step, loss in re.findall(r"^step (\d+) loss (\S+) ", done.stdout, re.MULTILINE)}


def test_the_example_learns_on_two_ranks_and_resumes_on_one_with_the_same_losses(tmp_path, bpe):
    data = write_jsonl(tmp_path / "in.jsonl", [part for text in topics.values() for part in text.split("\n\n")][:900])
    tokenloom.prepare(data, out := tmp_path / "out", tokenizer=bpe, format="megatron", pack=64, units_per_shard=3000)
    whole = losses(out, 2, "--stop", 40)
    assert list(whole) == list(range(40))
    assert np.mean([whole[step] for step in range(35, 40)]) < whole[0] - 1
    resumed = losses(out, 1, "--resume", 20, "--stop", 40)
    assert resumed == pytest.approx({step: whole[step] for step in range(20, 40)}, abs=1e-3)


@pytest.mark.parametrize(("start_method", "format"), [("fork", "llmc"), ("fork", "parquet"), ("spawn", "mds")])
def test_a_data_loaders_workers_give_the_steps_in_order(packed, cache, monkeypatch, start_method, format):
    from torch.utils.data import DataLoader

    monkeypatch.setattr("tempfile.tempdir", "/tmp")  # workers send tensors over a socket, whose path must be short
    share = {"batch_size": 2, "rank": 1, "world_size": 2}
    loader = tokenloom.Loader(packed, format=format, columns=ALL_COLUMNS, cache=cache, **share)
    wanted = flat(loader.iterate(3))
    options = {"num_workers": 2, "multiprocessing_context": start_method, "timeout": 120}
    assert flat(DataLoader(loader, batch_size=None, sampler=range(3, len(loader)), **options)) == wanted
