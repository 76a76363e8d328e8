import os

import pytest

from tests.cli.conftest import framepipe as framepipe
from tests.storage import s3 as moto


@pytest.fixture(scope="session")
def _s3_server():
    with pytest.MonkeyPatch.context() as patch:
        _forget_the_users_cloud(patch)
        server = moto.Server()
    yield server
    server.close()


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """A server, which the environment names, with dummy keys."""
    _forget_the_users_cloud(monkeypatch)
    monkeypatch.setenv("AWS_ENDPOINT_URL", _s3_server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", moto.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", moto.SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", moto.TOKEN)
    monkeypatch.setattr("framepipe.storage.remote.buckets.FIRST_WAIT_S", 0.001)
    monkeypatch.setattr("framepipe.storage.remote.buckets.LONGEST_WAIT_S", 0.002)
    monkeypatch.setattr("framepipe.storage.remote.store.WAITS_S", (0, 0))
    _s3_server.released.clear()
    yield _s3_server
    _s3_server.fault = lambda request: None
    _s3_server.released.set()


def _forget_the_users_cloud(patch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    patch.setenv("NO_PROXY", "*")
