import numpy as np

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


def test_an_index_is_scanned_again_only_in_another_state_or_form(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMEPIPE_CACHE", str(tmp_path))

    def index(state, scanned):
        return user_cache.index(
            "kind",
            "key",
            [state],
            scan=lambda: scanned,
            pack=lambda numbers: (numbers[0], [np.array(numbers[1:])]),
            unpack=lambda first, arrays: [first, *arrays[0].tolist()],
        )

    assert index("old", [1, 2]) == index("old", None) == [1, 2]
    assert index("new", [3]) == index("new", None) == [3]
    user_cache.store("kind", "key", b'[["new"], 4, 1]\n')
    assert index("new", [5, 6]) == [5, 6]
