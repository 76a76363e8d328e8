import json
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader

from framepipe import ConfigError, DecodeError, OutputError, Pipeline, storage
from framepipe.write import Writer
from tests.catalog.folders import catalog_of
from tests.storage.packing import files_in, write_zip
from tests.storage.s3 import KEY, SECRET, TOKEN
from tests.storage.test_archives import read

FRAMES = 8
pytest.importorskip("obstore")


@pytest.fixture
def scene(sample_media, tmp_path):
    (tmp_path / "scene/rgb").mkdir(parents=True)
    for path in sorted(sample_media.glob("rgb/*"))[:FRAMES]:
        (tmp_path / "scene/rgb" / path.name).write_bytes(path.read_bytes())
    write_zip(tmp_path / "scene/a.zip", files_in(tmp_path / "scene"))
    return tmp_path / "scene"


def images(root, **keys):
    with Pipeline(root=root, img="rgb", device="cpu", **keys) as pipe:
        return torch.cat([batch.img for batch in pipe])


@pytest.mark.parametrize("inside", ["", "/a.zip"])
@pytest.mark.parametrize("fault", ["throttle", "drop", "short"])
def test_each_request_may_fail_at_first(fault, inside, s3, scene):
    url, seen = s3.upload(scene), Counter()

    def every_other(request):
        seen[request] += 1
        return fault if seen[request] % 2 else None

    s3.fault = every_other
    assert torch.equal(images(url + inside), images(scene))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("throttle", "keeps answering 503 SlowDown"), ("drop", "cannot be reached"), ("short", "break off")],
)
def test_tries_are_bounded(fault, words, s3, scene):
    url = s3.upload(scene)
    with Pipeline(root=url, img="rgb", device="cpu") as pipe:
        s3.fault = lambda request: fault if request.path.endswith("3.png") else None
        s3.requests.clear()
        with pytest.raises(DecodeError, match=rf"{url}/rgb/000003.png.*{words}"):
            list(pipe)
    assert 1 < sum(request.path.endswith("3.png") for request in s3.requests) <= 3 * 9


def test_a_refused_key_and_a_missing_bucket_are_told_without_secrets(s3, scene):
    url = s3.upload(scene)
    with pytest.raises(ConfigError, match="the bucket s3://absent does not exist"):
        images("s3://absent/scene")
    with pytest.raises(ConfigError, match=f"Did you mean '{url}/rgb'"):
        catalog_of(url, img="rbg")
    s3.fault = lambda request: "refuse"
    for root in (url, f"{url}/rgb", f"{url}/a.zip"):
        with pytest.raises(ConfigError, match=r"refused access \(403.*AWS_ACCESS_KEY_ID") as raised:
            images(root)
        told = "".join(traceback.format_exception(raised.value)) + read(f"{url}/rgb/000000.png")[0]
        assert not any(secret in told for secret in (KEY, SECRET, TOKEN))


@pytest.mark.parametrize("url", ["ftp://me:hunter2@127.0.0.1/a", "http://127.0.0.1/a.zip?token=hunter2"])
def test_a_secret_in_a_url_is_refused_unshown(url):
    for keys in ({"root": url, "img": "rgb"}, {"img": url}):
        with pytest.raises(ConfigError, match="password or a signature") as raised:
            Pipeline(**keys)
        assert "hunter2" not in str(raised.value)


def test_a_url_is_no_output(scene):
    with pytest.raises(OutputError, match="written only to disks"):
        Pipeline(root=scene, img="rgb", output={"img": "s3://bucket/{name}.png"})
    with pytest.raises(OutputError, match="written only to disks"):
        Writer({"img": "s3://bucket/{name}.png"})


def test_a_url_is_no_yaml_file():
    with pytest.raises(ConfigError, match="Copy it to a disk"):
        Pipeline.from_yaml("memory://set/p.yaml")


def test_a_mix_spans_a_bucket_an_archive_and_a_folder(s3, scene):
    def batch(*roots):
        mix = [{"name": str(n), "root": root, "img": "rgb"} for n, root in enumerate(roots)]
        with Pipeline(mix=mix, shuffle=True, batch_size=3 * FRAMES, device="cpu") as pipe:
            return next(iter(pipe)).img

    assert torch.equal(batch(s3.upload(scene), scene / "a.zip", scene), batch(scene, scene, scene))


def test_a_missing_extra_or_scheme_is_named(monkeypatch):
    with pytest.raises(ConfigError, match="fsspec cannot read nothing://a"):
        images("nothing://a")
    monkeypatch.delitem(sys.modules, "framepipe.storage.remote.buckets")
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ConfigError, match=r"needs the cloud extra: pip install .framepipe\[cloud\]"):
        images("gs://bucket")


def test_listings_are_paged_and_any_name_serves(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    url, names = s3.upload(tmp_path), ["a b", "c+d", "é", "50%", "%41", "#1", "[2]", "x=y&z", "~"]
    for name in ("", *(f"{name}.png" for name in names)):  # the first marks the folder
        s3.put(f"{url}/take #1/{name}", name.encode())
    paths = catalog_of(url, img="take #1").sources["img"].paths
    assert sorted(read(*paths)) == sorted(f"{name}.png".encode() for name in names)
    assert sum("continuation-token" in request.query for request in s3.requests) >= 2


def test_a_changed_archive_is_an_error(s3, scene):
    url = s3.upload(scene)
    with Pipeline(root=f"{url}/a.zip", img="rgb", device="cpu") as pipe:
        s3.put(f"{url}/a.zip", write_zip(scene / "b.zip", {"rgb/000000.png": bytes(90_000)}).read_bytes())
        with pytest.raises(DecodeError, match=r"a\.zip' has changed"):
            list(pipe)


def test_files_are_asked_for_at_once_and_ahead_and_each_only_once(s3, scene):
    url, together = s3.upload(scene), threading.Barrier(FRAMES, timeout=30)
    paths = [f"{url}/rgb/{n:06}.png" for n in range(FRAMES)]
    s3.fault = lambda request: together.wait() and None
    assert len(next(storage.read_files(paths[:3], limit=1, upcoming=paths[3:]))) == 1
    assert read(*paths[1:]) == list(files_in(scene / "rgb").values())[1:]
    assert len(s3.requests) == FRAMES


def test_a_member_costs_only_its_own_bytes(s3, scene):
    url = s3.upload(scene)
    catalog_of(f"{url}/a.zip", img="rgb")
    s3.requests.clear()
    [data] = read(f"{url}/a.zip/rgb/000003.png")
    [request] = s3.requests
    first, last = map(int, request.range.removeprefix("bytes=").split("-"))
    assert last + 1 - first == len(data)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_is_told_to_spawn(s3, scene):
    with Pipeline(root=s3.upload(scene), img="rgb", device="cpu") as pipe:
        loader = DataLoader(
            [0], num_workers=1, multiprocessing_context="fork", collate_fn=pipe.fetch, timeout=60
        )
        with pytest.raises(ConfigError, match=r'multiprocessing_context="spawn"'):
            list(loader)


def test_each_cloud_takes_the_options(s3, monkeypatch):
    """No request is made: there is no server for these."""
    from framepipe.storage.remote.buckets import Bucket

    with pytest.raises(OSError, match="AZURE_STORAGE_ACCOUNT_NAME"):
        Bucket("az://container")
    account = {"gcs_base_url": s3.endpoint, "disable_oauth": True}
    account |= dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", s3.endpoint)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "dummy")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "ZHVtbXk=")
    stores = [type(Bucket(f"{scheme}://name")._store).__name__ for scheme in ("gs", "az")]
    assert stores == ["GCSStore", "AzureStore"]


@pytest.mark.skipif(sys.platform == "win32", reason="a child cannot be sent Ctrl-C alone")
def test_ctrl_c_does_not_wait_for_a_silent_server(s3, scene):
    url, stalled = s3.upload(scene), threading.Semaphore(0)
    s3.put(f"{url}/silent.mp4", b"video")
    program = (
        "import framepipe\n"
        "for img in ('rgb', 'silent.mp4', 'silent'):\n"
        "    try:\n"
        f"        with framepipe.Pipeline(root='{url}', img=img, device='cpu') as pipe: list(pipe)\n"
        "    except KeyboardInterrupt: print(img)"
    )

    def stall(request):
        whole = request.path.endswith("3.png") and request.method == "GET" and not request.range
        if whole or request.path.endswith("silent") or (request.path.endswith(".mp4") and request.range):
            stalled.release()
            return "stall"
        return None

    s3.fault = stall
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as child:
        try:
            for patience_s in (120, 20, 20):  # a request is given up only after 30 s
                assert stalled.acquire(timeout=patience_s)
                child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0].split() == ["rgb", "silent.mp4", "silent"]
            assert child.returncode == 0
        finally:
            child.kill()
