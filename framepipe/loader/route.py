"""Which decoders a feed's next frames go to, and in what portions."""

from dataclasses import replace
from typing import TYPE_CHECKING

from framepipe.catalog.source import Media
from framepipe.decode.protocol import Appetite, Decoder
from framepipe.loader.job import Step
from framepipe.loader.supply import Supply

if TYPE_CHECKING:
    from framepipe.catalog.video.index import VideoIndex
    from framepipe.loader.engine import Engine
    from framepipe.loader.pace import Pace

_FEW_PER_THREAD = 4
_LEAST_GROUPS = 3  # in flight, so that reading, decoding and delivering overlap


class Router:
    """Routes one supply's frames during one loop, within its part of the memory limit."""

    def __init__(self, engine: "Engine", supply: Supply, pace: "Pace", budget: int) -> None:
        self._engine, self._supply, self._pace, self.budget = engine, supply, pace, budget
        self._chains: dict[tuple[str, Media], list[Decoder]] = {}
        self._host_credit = 0.0
        self.lane_bytes = 0
        """Memory held by the open decoders that these routes may use."""
        self.scratch = 0.0
        """The most working memory of those decoders, as a multiple of a frame."""
        self.lanes = 0
        """The most jobs that may be in the decoders at one time."""
        free_to_choose = supply.decoder == "auto" and engine.device.type == "cuda" and not engine.spares_host
        self.shares = free_to_choose and Media.PNG in supply.media
        """Whether the host and the GPU take turns. Only for PNG, where their results are identical."""

    def hosts_turn(self, frames_needed: int, urgent: bool) -> bool:
        """Spend the GPU only where it pays: on what the host could not decode in time."""
        if not self.shares:
            return False
        if not self._pace.rate:  # a few frames come sooner from the host than kernels load
            return frames_needed <= _FEW_PER_THREAD * self._engine.threads
        if urgent and frames_needed > self._engine.threads:
            return False
        share = self._pace.host_share()
        return share == 1 or (share > 0 and self._host_credit > 0)

    def took(self, frames: int, on_host: bool) -> None:
        if self.shares and self._pace.rate:
            share = self._pace.host_share()
            self._host_credit = self._host_credit + frames * (share - on_host) if 0 < share < 1 else 0.0

    def steps(self, media: Media, video: "VideoIndex | None", on_host: bool, urgent: bool) -> list[Step]:
        key = ("cpu" if on_host and media == Media.PNG else self._supply.decoder, media)
        if key not in self._chains:
            self._chains[key] = self._engine.decoders.chain(*key)
        steps = [Step(decoder, self._afford(decoder.appetite(video))) for decoder in self._chains[key]]
        if on_host and media == Media.PNG and self._pace.rate and not urgent:
            lanes = min(steps[0].appetite.lanes, self._pace.host_lanes())
            steps[0] = replace(steps[0], appetite=replace(steps[0].appetite, lanes=lanes))
        usual = steps[0].appetite  # later steps only get what this one declines, which frees its memory
        self.scratch = max(self.scratch, usual.scratch)
        self.lanes = max(self.lanes, usual.lanes)
        self.lane_bytes = max(self.lane_bytes, usual.lanes * usual.lane_bytes)
        return steps

    def _afford(self, appetite: Appetite) -> Appetite:
        lanes, group = appetite.lanes, appetite.group
        if appetite.lane_bytes:
            lanes = max(min(lanes, self.budget // 2 // appetite.lane_bytes), 1)
        if self._supply.frame_bytes:
            at_once = lanes if appetite.lane_bytes else _LEAST_GROUPS
            fits = int(self.budget / (at_once * (1 + appetite.scratch) * self._supply.frame_bytes))
            group = max(min(group, fits, appetite.group_bytes // self._supply.frame_bytes), 1)
        return replace(appetite, lanes=lanes, group=group)
