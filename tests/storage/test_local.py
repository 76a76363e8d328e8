import os

import pytest

from framepipe import storage
from framepipe.storage.local import LocalStore

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def test_a_folder_is_listed_and_its_entries_have_kinds(tmp_path):
    (tmp_path / "größe.png").write_bytes(b"123")
    (tmp_path / "folder.png").mkdir()
    assert storage.list_folder(str(tmp_path)) == (["größe.png"], ["folder.png"])
    kinds = [storage.kind_of(str(tmp_path / name)) for name in ("größe.png", "folder.png", "gone")]
    assert kinds == ["file", "folder", None]
    store = LocalStore()
    with store.open(str(tmp_path / "größe.png")) as file:
        assert (file.seek(1), file.read()) == (1, b"23")


@posix
def test_links_that_lead_nowhere_are_listed_as_files(tmp_path):
    for name, target in {"loop": "loop", "dangling": "gone", "here": "."}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    files, folders = storage.list_folder(str(tmp_path))
    assert (sorted(files), folders) == (["dangling", "loop", "pipe"], ["here"])
    assert storage.kind_of(str(tmp_path / "pipe")) == "other"
    assert storage.is_link(str(tmp_path / "here")) and not storage.is_link(str(tmp_path / "here" / "pipe"))


def test_the_version_changes_with_the_file(tmp_path):
    (path := tmp_path / "file").write_bytes(b"one")
    os.utime(path, (1e9, 1e9))
    before = storage.stat(str(path))
    assert storage.stat(str(path)) == before
    path.write_bytes(b"two")
    after = storage.stat(str(path))
    assert (after.size, after.version != before.version) == (3, True)


@pytest.mark.parametrize("function", [storage.list_folder, storage.stat, storage.open_file])
@pytest.mark.parametrize("name", ["gone", "a\0b", "\ud800"], ids=ascii)
def test_every_failure_is_an_os_error(tmp_path, function, name):
    with pytest.raises(OSError):
        function(str(tmp_path / name))
