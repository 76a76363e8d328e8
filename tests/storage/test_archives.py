import gzip
import os
import random
import tarfile
import zipfile

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framepipe import ConfigError, DecodeError, Pipeline, storage
from framepipe.storage.archive import tar_file, zip_file
from framepipe.storage.stores import Stores
from tests.catalog.folders import catalog_of
from tests.storage.packing import PACKERS, write_tar, write_zip

FILES = {f"rgb/{n}.png": bytes([n + 1]) * 700 for n in range(4)}


def read(*paths, **options):
    """Each file's bytes, or its error's text."""
    parts = storage.read_files([str(path) for path in paths], **options)
    return [
        str(part.errors[row]) if row in part.errors else bytes(part.view(row))
        for part in parts
        for row in range(len(part))
    ]


def patch(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


@pytest.mark.parametrize("kind", PACKERS)
@given(
    files=st.dictionaries(
        st.from_regex(r"([abé界 ]{1,3}/){0,2}[xyß#%]{1,40}\.bin", fullmatch=True), st.binary(), max_size=6
    ),
    limit=st.integers(0, 500),
)
def test_any_files_come_back(kind, files, limit, tmp_path_factory):
    archive = PACKERS[kind](tmp_path_factory.mktemp("any") / kind, files)
    assert read(*(archive / name for name in files), limit=limit) == list(files.values())
    top = {name.partition("/")[0] for name in files}
    assert sorted(name for names in storage.list_folder(str(archive)) for name in names) == sorted(top)


@pytest.mark.parametrize("kind", ["pax.TAR", "deflated.zip"])
def test_a_long_member_is_read_at_any_place(kind, tmp_path):
    draw = random.Random(0)
    data = b"".join(draw.randbytes(50_000) + bytes(draw.randrange(400_000)) for _ in range(25))
    with storage.open_file(str(PACKERS[kind](tmp_path / kind, {"a": b"1", "long": data}) / "long")) as file:
        for _ in range(40):
            at, size = draw.randrange(len(data) + 10), draw.choice([1, 5000, 1_500_000])
            assert file.seek(at) == at and file.read(size) == data[at : at + size]
        assert file.seek(0, os.SEEK_END) == len(data)
        assert file.seek(0) == 0 and file.read() == data


def test_one_group_spans_loose_files_and_archives(tmp_path):
    (tmp_path / "loose").write_bytes(b"loose")
    tar, deflated = write_tar(tmp_path / "a.tar", FILES), PACKERS["deflated.zip"](tmp_path / "b.zip", FILES)
    found = read(tar / "rgb/0.png", tmp_path / "loose", deflated / "rgb/1.png", tar / "no.png", tar / "rgb")
    assert found[:3] == [FILES["rgb/0.png"], b"loose", FILES["rgb/1.png"]]
    assert "No such file" in found[3] and "Is a directory" in found[4]


def test_many_shards_are_indexed_once_and_hold_no_descriptor(tmp_path, monkeypatch):
    for shard in range(60):
        write_tar(tmp_path / f"{shard}.tar", FILES)
    write_zip(tmp_path / "60.zip", FILES)
    before = len(psutil.Process().open_files())
    paths = catalog_of(tmp_path / "*.{tar,zip}", img="rgb").sources["img"].paths
    monkeypatch.setattr(storage, "_STORES", Stores())  # as in a new process
    for module in (tar_file, zip_file):
        monkeypatch.delattr(module, "entries")
    monkeypatch.setattr(storage, "_FETCHER", None)  # none of them is read by Python
    assert read(*paths) == [*FILES.values()] * 61
    with storage.open_file(paths[0]) as file:
        assert file.read(1) and len(psutil.Process().open_files()) <= before


def test_a_glob_means_folders_where_archives_lie_beside_them(tmp_path):
    write_zip(tmp_path / "a.zip", FILES)
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path / "a")
    assert catalog_of(tmp_path / "*", img="rgb").sequence_names == ("a",)
    assert len(catalog_of(tmp_path, img="**/*.png")) == 4
    assert catalog_of(tmp_path / "*.zip", img="rgb").sequence_names == ("a.zip",)
    assert len(catalog_of(tmp_path, img="a.zip/rgb")) == len(catalog_of(tmp_path, img="*.zip/*/*.png")) == 4
    with pytest.raises(ConfigError, match=r"Did you mean .*a.zip.rgb'"):
        catalog_of(tmp_path / "a.zip", img="rbg")


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tgz", "a.tar"])
def test_a_compressed_tar_is_refused_with_the_remedy(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(write_tar(tmp_path / "plain", FILES).read_bytes()))
    with pytest.raises(ConfigError, match=r"compressed as a whole.*gzip -dc"):
        catalog_of(tmp_path / name, img="rgb")


@pytest.mark.parametrize("kind", ["ustar.tar", "pax.TAR", "stored.zip"])
def test_an_archive_cut_anywhere_is_refused(kind, tmp_path):
    whole = PACKERS[kind](tmp_path / kind, FILES).read_bytes()
    for size in range(0, min(len(whole), 4 * 1536 + 512), 128):
        (tmp_path / f"{size}{kind}").write_bytes(whole[:size])
        with pytest.raises(ConfigError, match=rf"{size}{kind}' is cut short.*again"):
            catalog_of(tmp_path / f"{size}{kind}", img="rgb")


@pytest.mark.parametrize(
    "damage", [b"?" * 8, bytes(512), bytes(5 << 20)], ids=["header", "hole", "unfinished"]
)
def test_damage_within_a_tar_is_not_taken_for_its_end(damage, tmp_path):
    patch(write_tar(tmp_path / "a.tar", FILES), 2 * 1536, damage)
    with pytest.raises(ConfigError, match="damaged"):
        catalog_of(tmp_path / "a.tar", img="rgb")


@pytest.mark.parametrize("kind", ["gnu.tar", "pax.TAR", "deflated.zip", "zip64.zip"])
def test_any_damage_is_a_clear_error(kind, tmp_path):
    files, draw = FILES | {"é" * 80: b"long"}, random.Random(0)
    whole = PACKERS[kind](tmp_path / kind, files).read_bytes()
    for n in range(150):
        (path := tmp_path / f"{n}{kind}").write_bytes(whole)
        patch(path, draw.randrange(len(whole.rstrip(b"\0"))), draw.randbytes(draw.choice([1, 4])))
        for found, data in zip(read(*(path / name for name in files)), files.values(), strict=True):
            assert str(path) in found if isinstance(found, str) else len(found) == len(data)


def test_joined_and_appended_tars_are_read_whole(tmp_path):
    one, two = (write_tar(tmp_path / name, {name: b"old"}).read_bytes() for name in "ab")
    (tmp_path / "joined.tar").write_bytes(one + two)
    assert read(tmp_path / "joined.tar/a", tmp_path / "joined.tar/b") == [b"old", b"old"]
    (tmp_path / "added.tar").write_bytes(one)
    assert read(write_tar(tmp_path / "added.tar", {"a": b"new"}, mode="a") / "a") == [b"new"]


@pytest.mark.parametrize("kind", ["pax.TAR", "stored.zip", "deflated.zip"])
def test_a_changed_archive_is_an_error_until_it_is_listed_again(kind, tmp_path):
    path = PACKERS[kind](tmp_path / kind, FILES)
    assert read(path / "rgb/1.png") == [FILES["rgb/1.png"]]
    os.utime(path, (1e9, 1e9))
    assert read(path / "rgb/1.png") == [FILES["rgb/1.png"]]
    PACKERS[kind](path, dict(reversed(FILES.items())))  # as long as before, with another frame at each place
    assert f"{kind}' has changed" in read(path / "rgb/1.png")[0]
    assert len(catalog_of(path, img="rgb")) == 4
    assert read(path / "rgb/1.png") == [FILES["rgb/1.png"]]
    os.truncate(path, 100)
    assert f"{kind}' has changed" in read(path / "rgb/1.png")[0]


def test_a_video_in_an_archive_that_was_cut_since_is_an_error(sample_media, tmp_path):
    path = write_tar(tmp_path / "a.tar", {"a.mkv": (sample_media / "depth.mkv").read_bytes()})
    with Pipeline(img=path / "a.mkv", device="cpu") as pipe:
        os.truncate(path, 5000)
        with pytest.raises(DecodeError, match=r"a.mkv cannot be read.*cut short"):
            list(pipe)


@pytest.mark.parametrize(
    ("at", "value", "words"),
    [
        (8, b"\1", "it is encrypted"),
        (10, b"\x0c", "neither stored nor deflated"),
        (16, b"????", "does not inflate"),
        (24, (10).to_bytes(4, "little"), "does not inflate"),
        (24, (3 << 30).to_bytes(4, "little"), "the limit for one frame"),
    ],
)
def test_a_member_that_cannot_serve_fails_alone(at, value, words, tmp_path):
    path = write_zip(tmp_path / "a.zip", FILES, zipfile.ZIP_DEFLATED)
    patch(path, path.read_bytes().index(b"PK\1\2") + at, value)
    first, second = read(path / "rgb/0.png", path / "rgb/1.png")
    assert words in first and "0.png" in first and second == FILES["rgb/1.png"]
    with (
        pytest.raises(OSError, match=r"encrypted|deflated|inflate"),
        storage.open_file(str(path / "rgb/0.png")) as file,
    ):
        file.read()


def test_links_and_dots_lead_nowhere_outside(tmp_path, caplog):
    (tmp_path / "private").write_bytes(b"private")
    links = {"soft": "../rgb/1.png", "folder": "../rgb", "top": "..", "loop": "loop2", "loop2": "loop"}
    absolute = (tmp_path / "private").as_posix().removeprefix(tmp_path.drive)
    links |= {"up": "../../private", "absolute": absolute, "out": "../.."}
    members = FILES | {f"l/{name}": (tarfile.SYMTYPE, target) for name, target in links.items()}
    members |= {"l/hard": (tarfile.LNKTYPE, "rgb/2.png"), "../private": b"?", "/rooted": b"rooted"}
    path = write_tar(tmp_path / "a.tar", members)
    inside = read(
        *(path / name for name in ("l/folder/0.png", "l/soft", "l/hard", "l/top/rgb/3.png", "rooted"))
    )
    assert inside == [*FILES.values(), b"rooted"]
    for found in read(
        *(path / name for name in ("l/up", "l/absolute", "l/loop", "l/out/private", "../private"))
    ):
        assert "nothing inside its archive" in found
    assert "Left out: '../private'" in caplog.text
    assert len(catalog_of(path, img="**/*.png")) == 8  # the folder, and the link to it


def test_zip_names_as_other_programs_write_them(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"mac/XX.png": b"1", "dos/Y.png": b"2", "winZa.png": b"3"})
    data = path.read_bytes().replace(b"XX", "é".encode()).replace(b"/Y", b"/\x82").replace(b"winZ", b"win\\")
    path.write_bytes(b"a program that unpacks it" + data)
    assert read(path / "mac/é.png", path / "dos/é.png", path / "win/a.png") == [b"1", b"2", b"3"]
