import pytest

from tests.loader import numbered


@pytest.fixture(params=numbered.PNG_ROUTES)
def route(request):
    """The `device` and `decoder` keywords of each way to decode PNG."""
    return request.param


@pytest.fixture(scope="session")
def fifty(tmp_path_factory):
    """The keywords for fifty numbered pairs. Tests must not change the files."""
    return numbered.write(tmp_path_factory.mktemp("fifty"), 50)
