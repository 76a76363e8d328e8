"""The commands, and their workers, on data in archives and buckets."""

import json
import subprocess
import sys
import zipfile
from importlib.util import find_spec

import numpy as np
import pytest

from framepipe import Pipeline
from tests.catalog.recording.bags import Bag, colour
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


@pytest.mark.parametrize("place", ["loose", "a.zip/set/scene"])
def test_a_run_from_a_bucket_reads_each_frame_once_and_resumes(place, s3, top, framepipe, tmp_path):
    url = s3.upload(top)
    words = [
        "run",
        "--root",
        f"{url}/{place}",
        "--img",
        "rgb",
        "--set",
        "output.img=out/{name}.png",
        "--json",
    ]
    assert framepipe(*words).json["samples"] == 6
    whole = [each.path for each in s3.requests if each.method == "GET" and not each.query and not each.range]
    assert len(whole) <= len(set(whole)) + 2  # the first is also measured
    (tmp_path / "out/000002.png").unlink()
    assert framepipe(*words, "--resume").json["samples"] == 1
    (tmp_path / "out/000002.png").unlink()
    s3.put(f"{url}/loose/rgb/000004.png", (top / "loose/rgb/000005.png").read_bytes())
    s3.put(f"{url}/a.zip", b"junk" + (top / "a.zip").read_bytes())
    refused = framepipe(*words, "--resume")
    assert refused.status and "Changed: " in refused.out + refused.err


@pytest.mark.parametrize("bucket", [False, True], ids=["disk", "bucket"])
def test_a_film_in_an_archive_is_written_as_a_loose_one_is(
    bucket, sample_media, framepipe, request, tmp_path
):
    write_tar(tmp_path / "data/a.tar", {"rgb.mp4": (sample_media / "rgb.mp4").read_bytes()})
    start = request.getfixturevalue("s3").upload(tmp_path / "data") if bucket else "data"
    for name, clip in (("loose", sample_media / "rgb.mp4"), ("packed", f"{start}/a.tar/rgb.mp4")):
        assert framepipe("run", "--img", clip, "--set", f"output.img=out/{name}.mp4").status == 0
    assert (tmp_path / "out/loose.mp4").read_bytes() == (tmp_path / "out/packed.mp4").read_bytes()


@pytest.mark.parametrize("container", ["bag", "mcap", "db3"])
def test_a_recording_in_an_archive_in_a_bucket(container, s3, framepipe, tmp_path):
    recording = Bag(container).pairs(6).save(tmp_path)
    (tmp_path / "data").mkdir()
    write_zip(tmp_path / "data/a.zip", {recording.name: recording.read_bytes()}, zipfile.ZIP_DEFLATED)
    assert framepipe("init", f"{s3.upload(tmp_path / 'data')}/a.zip", "-o", "p.yaml").status == 0
    batch = Pipeline.from_yaml("p.yaml", device="cpu").fetch([4])
    assert np.array_equal(batch.img[0].permute(1, 2, 0), colour(4))


def test_doctor_names_the_cloud_extra(framepipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert framepipe("doctor", "--json").json["missing_extras"]["cloud"] == 'pip install "framepipe[cloud]"'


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
