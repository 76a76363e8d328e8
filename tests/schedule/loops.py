"""Schedules over catalogs that need no files, and a loop that drives one as the engine does."""

import numpy as np

from framepipe.catalog.catalog import Catalog
from framepipe.catalog.source import Media, Source
from framepipe.config.schema import Config
from framepipe.schedule.schedule import Schedule


def make(count, media=Media.PNG, **keys):
    first = np.arange(count + 1) if media < Media.STACK else np.array([0, count])
    paths = [f"{number}" for number in range(len(first) - 1)]
    source = Source(paths, np.full(len(paths), media, np.uint8), first)
    frames = {"img": np.arange(count)}
    catalog = Catalog({"img": source}, frames, ("shot",), np.array([0, count]), np.full(count, np.nan))
    return Schedule(Config(img={"path": "rgb"}, **keys), catalog)


def ranks(world_size, count, even=True, **keys):
    shards = ({"rank": rank, "world_size": world_size, "even": even} for rank in range(world_size))
    return [make(count, shard=shard, **keys) for shard in shards]


def loop(schedule):
    """Each batch's (position, sample) pairs, less its fillers."""
    plan = schedule.plan()
    for number, places in enumerate(np.split(np.arange(len(plan.samples)), plan.ends)[:-1], 1):
        schedule.delivered(plan, number)
        yield [(int(plan.positions[i]), int(plan.samples[i])) for i in places if not plan.repeated[i]]
    schedule.finished(plan)


def epoch(schedule):
    return [sample for batch in loop(schedule) for _, sample in batch]
