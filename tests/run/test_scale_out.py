"""Real ranks and a real Ray, all on loopback."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest
import yaml

from framepipe import Error, Pipeline
from framepipe.run import run
from framepipe.run.on_ray import connected
from tests.run.scene import FRAMES, KEYS, contents

WITNESS = """
import os, pathlib, signal, sys

HERE = pathlib.Path(__file__).parent

def witness(batch):
    if 19 in batch.index and (HERE / "fail").exists():
        raise RuntimeError("out of luck")
    if 13 in batch.index and (HERE / "kill").exists():
        (HERE / "kill").unlink()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    ray = sys.modules.get("ray")
    address = ray.util.get_node_ip_address() if ray and ray.is_initialized() else None
    with open(HERE / f"{os.getpid()}.seen", "a") as file:
        file.writelines(f"{index} {address}\\n" for index in batch.index.tolist())
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A YAML file, and what a lone run of it writes."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")  # or torch's store asks the resolver for loopback's name
    (tmp_path / "witness.py").write_text(WITNESS)
    keys = {
        "transforms": [{"resize": [48, 64]}, {"random_flip": 0.5}],
        "process": ["stereo", "colorize", "witness.py:witness"],
        "output": {
            "stereo": {"path": "out/sbs.mp4", "segment_frames": 5},
            "colorize": "out/{name}.png",
            "img": "out/{name}.jpg",
        },
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump(KEYS | keys))
    run(Pipeline.from_yaml(tmp_path / "p.yaml"))
    (tmp_path / f"{os.getpid()}.seen").unlink()
    return str(tmp_path / "p.yaml"), contents((tmp_path / "out").rename(tmp_path / "alone"))


def seen(folder):
    """The samples, and Ray's address, for each process."""
    return [[line.split() for line in file.read_text().splitlines()] for file in folder.glob("*.seen")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_torchrun_ranks_share_the_work_and_give_the_same_bytes(job, tmp_path):
    file, alone = job
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
    ]
    command = [
        sys.executable,
        "-m",
        *launcher,
        f"--master-port={free_port()}",
        "-m",
        "framepipe",
        "run",
        file,
        "--json",
    ]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["samples"] == FRAMES
    assert sorted(map(len, seen(tmp_path))) == [10, 14]
    assert contents(tmp_path / "out") == alone


def test_a_rank_that_fails_ends_the_others_and_one_process_can_resume(job, tmp_path):
    file, alone = job
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    (tmp_path / "fail").touch()
    command = [sys.executable, "-m", "framepipe", "run", file]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    for rank in ranks:
        assert "out of luck" in rank.communicate()[1]
        assert rank.returncode == 1
    (tmp_path / "fail").unlink()
    assert run(Pipeline.from_yaml(file), resume=True).samples == 5
    assert contents(tmp_path / "out") == alone


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_killed_ray_worker_is_replaced_and_the_output_is_whole(job, tmp_path):
    file, alone = job
    (tmp_path / "kill").touch()
    command = [sys.executable, "-m", "framepipe", "run", "--ray", file, "--json"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert not (tmp_path / "kill").exists()
    assert contents(tmp_path / "out") == alone
    assert json.loads(ended.stdout)["outputs"]["colorize"]["files"] == FRAMES
    assert {address for process in seen(tmp_path) for _, address in process} == {"127.0.0.1"}


@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_a_ray_at_an_address_finishes_what_a_failed_task_left(job, tmp_path):
    file, alone = job
    (tmp_path / "fail").touch()
    with connected(None):
        with pytest.raises(Error, match=r"witness failed .*\n.*out of luck"):
            run(Pipeline.from_yaml(file), ray=True)
        (tmp_path / "fail").unlink()
        address = sys.modules["ray"].get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        command = [sys.executable, "-m", "framepipe", "run", file, "--ray", address, "--resume", "--json"]
        ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["already_done"] >= 10
    assert contents(tmp_path / "out") == alone
