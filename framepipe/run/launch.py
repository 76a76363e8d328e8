"""Running a job in this process, under torchrun or on Ray."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import asdict
from typing import Any

import torch

from framepipe.config.output import merge_place
from framepipe.config.schema import Config, Shard
from framepipe.device.resolve import resolve_device
from framepipe.errors import ConfigError, DecodeError
from framepipe.loader.pipeline import Pipeline
from framepipe.run.job import Advance, Job, Report
from framepipe.schedule.ranks import Rank, launched_rank

Progress = Callable[[int, int], AbstractContextManager[Advance]]
"""Given the number of samples and how many are done already, shows how the work goes."""


def _silent(total: int, done: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)


def run(
    pipeline: Pipeline | Config,
    *,
    resume: bool = False,
    overwrite: bool = False,
    ray: bool | str = False,
    progress: Progress = _silent,
) -> Report:
    """Stream each sample once through the pipeline's `process`, and write its `output`.

    Earlier output is an error, unless `resume` finishes it or `overwrite` starts again. `ray` is a
    cluster's address, or True for a local one. Under torchrun every rank calls this, and they share the work.
    """
    config, rank = pipeline if isinstance(pipeline, Config) else pipeline.config, launched_rank()
    if resume and overwrite:
        raise ConfigError(
            "Both --resume and --overwrite were given.", "Choose: finish the run, or start again."
        )
    if ray and rank.world_size > 1:
        raise ConfigError("--ray was given under torchrun.", "Either shares the work out: choose one.")
    alone = not ray and rank.world_size == 1
    with Pipeline.from_config(_for_running(config, alone=alone)) as own:
        job, began = Job(own), time.perf_counter()
        if ray:
            report = _on_ray(job, None if ray is True else ray, progress, resume=resume, overwrite=overwrite)
        elif alone:
            report = _alone(job, progress, resume=resume, overwrite=overwrite)
        else:
            report = _on_ranks(job, rank, progress, resume=resume, overwrite=overwrite)
        report.seconds = time.perf_counter() - began
    if report.skipped and not (report.samples or report.already_done):
        raise DecodeError(
            "Every sample was skipped, so the run has no result.",
            f"The first: {report.skipped[0]['error']}",
        )
    return report


def _for_running(config: Config, *, alone: bool) -> Config:
    """Each sample comes once. Only a lone run that writes nothing may choose which, and their order."""
    shard = config.shard if isinstance(config.shard, Shard) else Shard()
    if alone and not _takes_all(config):
        share = shard.model_copy(update={"even": False}) if config.shard == shard else "none"
        return config.model_copy(update={"drop_last": False, "shard": share})
    if config.sampler is not None or config.batch_sampler is not None or (shard.world_size or 1) > 1:
        raise ConfigError(
            f"{'shard' if shard.world_size else 'A sampler'} is set, but a run takes every sample.",
            "Choose samples with start, stop and step. To share the work out, use torchrun or --ray.",
        )
    return config.model_copy(update={"drop_last": False, "shuffle": False, "shard": "none"})


def _takes_all(config: Config) -> bool:
    return bool(config.output) or merge_place(config.process) is not None


def _alone(job: Job, progress: Progress, **how: bool) -> Report:
    job.load()
    chunks, total = job.samples.chunks, job.samples.count
    with job.started(**how), progress(total, done := total - sum(job.pending(chunks))) as advance:
        in_order = _takes_all(job.pipeline.config)
        return job.finish(
            job.work(chunks, advance) if in_order else job.consume(job.pipeline, None, advance), done
        )


def _on_ranks(job: Job, rank: Rank, progress: Progress, **how: bool) -> Report:
    from framepipe.run.ranks import Ranks

    ranks, chunks, locks = Ranks(rank), job.samples.chunks, ExitStack()

    def start() -> list[int]:
        locks.enter_context(job.started(**how))
        return job.pending(chunks)

    def finish() -> dict[str, Any]:
        return asdict(job.finish(report, job.samples.count - sum(pending)))

    try:
        if (device := resolve_device(job.pipeline.config.device)).type == "cuda":
            torch.cuda.set_device(device)  # so that a processor's .cuda() means this rank's GPU
        job.load()
        pending = ranks.first_does("start", start)
        mine = [(chunk, left) for chunk, left in zip(chunks, pending, strict=True) if left]
        if job.samples.history or job.samples.merge:  # which each stretch of samples must go through first
            mine = mine[
                len(mine) * rank.rank // rank.world_size : len(mine) * (rank.rank + 1) // rank.world_size
            ]
        else:
            mine = mine[rank.rank :: rank.world_size]
        with (_silent if rank.rank else progress)(sum(left for _, left in mine), 0) as advance:
            report = ranks.gather(job.work([chunk for chunk, _ in mine], advance))
            return Report(**ranks.first_does("finish", finish))
    except BaseException as error:
        ranks.give_up(error)
        raise
    finally:
        locks.close()


def _on_ray(job: Job, address: str | None, progress: Progress, **how: bool) -> Report:
    from framepipe.run.on_ray import connected, work_on_ray

    chunks, total = job.samples.chunks, job.samples.count
    with job.started(**how):
        pending = job.pending(chunks)
        left = [chunk for chunk, samples in zip(chunks, pending, strict=True) if samples]
        with connected(address), progress(total, done := total - sum(pending)) as advance:
            return job.finish(work_on_ray(job, left, advance), done)
