import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from framepipe import Pipeline
from tests.training import ray_train


@pytest.mark.skipif(not all(map(find_spec, ["ray", "pandas", "pyarrow"])), reason="needs ray[train]")
def test_workers_share_an_epoch_that_one_process_can_finish(sample_media, tmp_path):
    loopback = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
    env = {**os.environ, "RES_OPTIONS": "attempts:0", **loopback.get(sys.platform, {})}
    env["RAY_worker_niceness"] = "0"  # or on a busy machine the workers take minutes to start
    keys = {"root": str(sample_media), "img": {"dtype": "float32"}, "depth": "depth", "batch_size": 2}
    keys |= {"mix": [{"img": "rgb", "stop": 11}, {"img": "rgb.mp4", "stop": 8}], "shuffle": True}
    command = [sys.executable, ray_train.__file__, json.dumps(keys), tmp_path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads(file.read_text()) for file in tmp_path.glob("rank*/result.json"))
    assert first["state"] == second["state"] and first["address"] == "127.0.0.1"
    rest = Pipeline(**keys, device="cpu")
    rest.load_state_dict(first["state"])
    seen = first["seen"] + second["seen"] + [index for batch in rest for index in batch.index.tolist()]
    assert len(first["seen"]) == 6 and sorted(seen) == list(range(19))
