import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from tests.test_docs import ROOT, blocks
from tests.training import train

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version"),
    reason="under Wine, gloo's all_reduce never returns, with or without framepipe",
)


def torchrun(*arguments, script=train.__file__):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
    return subprocess.run(
        [
            *launcher,
            "--master-addr=127.0.0.1",
            "--local-addr=127.0.0.1",
            script,
            *map(str, arguments),
        ],
        env={**os.environ, "OMP_NUM_THREADS": "1", **loopback.get(sys.platform, {})},
        capture_output=True,
        text=True,
        timeout=240,
    )


def steps(folder, start):
    return [
        json.loads(line) for log in folder.glob(f"from{start}-*") for line in log.read_text().splitlines()
    ]


def test_a_killed_run_resumes_with_one_process_and_with_two(shot, tmp_path):
    data, straight, two = shot["root"], tmp_path / "straight", tmp_path / "two"
    straight.mkdir()
    two.mkdir()
    train.train(data, straight)

    killed = torchrun(data, two, 11)
    assert killed.returncode != 0
    assert max((step for step, *_ in steps(two, 0)), default=0) == 10, killed.stderr
    one = shutil.copytree(two, tmp_path / "one")
    train.train(data, one)
    resumed = torchrun(data, two)
    assert resumed.returncode == 0, resumed.stderr

    for folder in (one, two):
        # The last checkpoint is of step 8, in the middle of the second epoch.
        kept = [line for line in steps(folder, 0) if line[0] <= 8] + steps(folder, 8)
        seen = sorted((epoch, index) for _, epoch, indices in kept for index in indices)
        assert seen == [(epoch, index) for epoch in range(train.EPOCHS) for index in range(23)]
        weights = [torch.load(each / "final.pt", weights_only=True) for each in (folder, straight)]
        torch.testing.assert_close(*weights)


def test_the_manuals_script_learns_on_two_ranks(tmp_path, monkeypatch):
    (script,) = (text for _, _, text in blocks(ROOT / "docs/mixing.md") if text.startswith("# train.py"))
    for folder in ("sample_media", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "train.py").write_text(f"import torch; torch.manual_seed(0)\n{script}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two ranks cannot share one GPU
    done = torchrun(script="train.py")
    assert done.returncode == 0, done.stderr
    losses = [float(line.split()[-1]) for line in done.stdout.splitlines() if line.startswith("epoch")]
    assert losses[-1] < losses[0] / 2
    assert torch.load("checkpoint.pt", weights_only=True)["pipe"]["epoch"] == 3
