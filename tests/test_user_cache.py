from framepipe import user_cache


def test_damage_reads_as_absence(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEPIPE_CACHE", str(tmp_path))
    user_cache.store("kind", "key", b"value")
    assert (user_cache.load("kind", "key"), user_cache.load("kind", "other")) == (b"value", None)
    (path,) = (tmp_path / "kind").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert user_cache.load("kind", "key") is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FRAMEPIPE_CACHE", str(tmp_path / "file"))
    user_cache.store("kind", "key", b"value")
    assert user_cache.load("kind", "key") is None
