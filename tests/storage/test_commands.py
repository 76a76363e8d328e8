"""The commands, and their workers, on data in archives and buckets."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.run.test_scale_out import free_port
from tests.storage.packing import files_in, write_tar, write_zip


@pytest.fixture
def top(sample_media, tmp_path):
    """One scene, as folders, in a zip and as shards."""
    files = {
        name: data for name, data in files_in(sample_media).items() if name[-10:-4] < "000006" and "/" in name
    }
    files = {name: data for name, data in files.items() if name.startswith(("rgb/", "depth/"))}
    for name, data in files.items():
        (tmp_path / "data/loose" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data/loose" / name).write_bytes(data)
    write_zip(tmp_path / "data/a.zip", {f"set/scene/{name}": data for name, data in files.items()})
    for shard in range(2):
        members = {f"{name[-10:-4]}.{name[:-11]}.png": data for name, data in files.items()}
        write_tar(
            tmp_path / f"data/shards/{shard}.tar",
            {k: v for k, v in members.items() if int(k[:6]) // 3 == shard},
        )
    return tmp_path / "data"


@pytest.mark.parametrize("bucket", [False, True], ids=["disk", "bucket"])
@pytest.mark.parametrize(
    ("place", "root"), [("a.zip", "a.zip/set/scene"), ("shards", "shards/*.tar"), ("loose", "loose")]
)
def test_init_check_and_preview(place, root, bucket, top, framepipe, request, tmp_path):
    start = request.getfixturevalue("s3").upload(top) if bucket else "data"
    drafted = framepipe("init", f"{start}/{place}", "-o", "p.yaml", "--json").json
    assert (drafted["samples"], drafted["faults"]) == (6, [])
    assert f"{start}/{root}" in drafted["text"] and "\ndepth:" in drafted["text"]
    checked = framepipe("check", "p.yaml", "--deep")
    assert checked.status == 0 and "No faults" in checked.out, checked
    assert framepipe("preview", "p.yaml", "-o", "sheet.png", "--json").json["samples"] == 6


@pytest.mark.parametrize(
    "words",
    [
        ("init", "data/loose", "-o", "s3://bucket/p.yaml"),
        ("preview", "--img", "data/loose/rgb", "-o", "gs://bucket/sheet.png"),
        ("run", "--img", "data/loose/rgb", "--set", "output.img=az://bucket/{name}.png"),
    ],
    ids=lambda words: words[0],
)
def test_nothing_is_written_to_a_url(words, top, framepipe, tmp_path):
    result = framepipe(*words)
    assert result.status and "written only to disks" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_nothing_is_written_into_an_archive(top, framepipe):
    before = files_in(top)
    inside = "data/a.zip/set/scene/rgb"
    result = framepipe("run", "--img", inside, "--set", f"output.img={inside}/{{name}}.png", "--overwrite")
    assert result.status and "OutputError" in result.err
    assert files_in(top) == before


@pytest.mark.parametrize("workers", ["torchrun", "ray"])
def test_workers_read_from_a_bucket(workers, s3, top, framepipe, tmp_path, monkeypatch):
    if workers == "ray" and not find_spec("ray"):
        pytest.skip("needs the ray extra")
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")  # or torch's store asks the resolver for loopback's name
    words = ["run", "--img", "*.rgb.png", "--set", "device=cpu", "--json", "--root"]
    framepipe(*words, "data/shards/*.tar", "--set", "output.img=alone/{name}.png")
    words += [f"{s3.upload(top)}/shards/*.tar", "--set", "output.img=out/{name}.png"]
    ranks = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = ["framepipe", *words]
    command = [*command, "--ray"] if workers == "ray" else ["torch.distributed.run", *ranks, "-m", *command]
    ended = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["samples"] == 6
    out, alone = (
        {path.name: path.read_bytes() for path in tmp_path.glob(f"{each}/*.png")} for each in ("out", "alone")
    )
    assert out == alone and len(out) == 6
