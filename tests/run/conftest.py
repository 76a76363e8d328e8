import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder
