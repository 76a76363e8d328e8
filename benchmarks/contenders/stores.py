"""framepipe on the png workload's pairs where they lie: in tar shards, in a zip, and in a bucket."""

import os
from dataclasses import replace
from typing import Any

from benchmarks.contenders.pipeline import load
from benchmarks.s3_server import serving
from benchmarks.trial import Result, Trial

DELAY_S = 0.03


def shards(trial: Trial) -> Result:
    return _load(trial, root=trial.files("*.tar"), img="%06d.png", depth_keys={"path": "*.depth.png"})


def stored_zip(trial: Trial) -> Result:
    return _load(trial, root=trial.files("*.zip"))


def s3(trial: Trial, **keys: Any) -> Result:
    """The server's processes share the cores with the loader, and count in its figures."""
    import obstore  # noqa: F401  without it the case is missing, and has not failed

    with serving(trial.work, DELAY_S) as endpoint:
        for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
            del os.environ[name]
        os.environ.update(AWS_ENDPOINT_URL=endpoint, AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
        return _load(trial, root=f"s3://{trial.workload}", **keys)


def _load(trial: Trial, **keys: Any) -> Result:
    loose = replace(trial, workload="png")
    return load(loose, originals=loose.folder / "rgb", **keys)
