import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, a GPU test that cannot run")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download a model
    if "FRAMEPIPE_CACHE" not in os.environ:
        cache = os.environ["FRAMEPIPE_CACHE"] = tempfile.mkdtemp(prefix="framepipe-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("nvrtc") and not torch.version.cuda:
        pytest.skip("NVRTC comes with CUDA builds of PyTorch")
    if item.get_closest_marker("sanitized") and not (sys.platform == "linux" and shutil.which("g++")):
        pytest.skip("the sanitizers need GCC on Linux")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and item.config.getoption("--require-gpu"):
        report.outcome, report.longrepr = "failed", f"--require-gpu: {report.longrepr[2]}"
    return report


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu, id="cuda")])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of real files: FRAMEPIPE_DATA, or ../shared/data beside the checkout."""
    folder = Path(os.environ.get("FRAMEPIPE_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"the real files are not in {folder}; set FRAMEPIPE_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def sample_media():
    return ROOT / "sample_media"


@pytest.fixture(scope="session")
def depth_model(tmp_path_factory):
    """The folder of a tiny Depth Anything with seeded weights."""
    pytest.importorskip("transformers")
    from benchmarks.contenders.depth_model import save_seeded_model

    save_seeded_model(folder := tmp_path_factory.mktemp("model"), size=70, tiny=True)
    return folder
