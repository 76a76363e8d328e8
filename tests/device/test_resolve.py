import pytest
import torch

from framepipe import DeviceError
from framepipe.device import nvrtc
from framepipe.device.resolve import resolve_device


def test_auto_is_the_gpu_where_there_is_one():
    assert str(resolve_device("auto")) == ("cuda:0" if torch.cuda.is_available() else "cpu")


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(DeviceError, match="cuda:99"):
        resolve_device("cuda:99")


def test_too_old_a_cuda_says_what_to_install(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "11.8")
    with pytest.raises(DeviceError, match=r"(?s)CUDA 12 or later.*CUDA 11\.8.*Install"):
        nvrtc._library.__wrapped__()
