import pytest
import torch

from framepipe.device.host import free_memory, usable_cores


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000\n", "memory.max": "1000\n"},
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000",
        },
    ],
)
def test_a_containers_limits_count(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (usable_cores(tmp_path), free_memory(torch.device("cpu"), tmp_path)) == (1, 1000)


def test_no_limit_leaves_the_machine(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert usable_cores(tmp_path) == unlimited
