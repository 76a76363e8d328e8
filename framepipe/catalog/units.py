"""`units_per_meter: file`: the unit that a stream's files state."""

from framepipe.catalog.listing import Listing
from framepipe.catalog.recording.calibration import units_per_meter_of
from framepipe.config.stream import Stream
from framepipe.errors import ConfigError


def stated_unit(listings: list[Listing], stream: Stream) -> float:
    """The one that all of a stream's sequences share."""
    name = listings[0].stream
    key = f"{'' if name == 'depth' else 'extra.'}{name}.units_per_meter"
    found: dict[float, str] = {}
    for listing in listings:
        unit = units_per_meter_of(listing.paths[0], stream.track) if listing.is_topic else None
        if unit is None:
            raise ConfigError(
                f"{key} is file, but '{listing.paths[0]}' states no unit.",
                "Give the stored value of one metre: 1000 for millimetres, 1 for metres.",
            )
        found.setdefault(unit, listing.paths[0])
    if len(found) > 1:
        units = ", ".join(f"'{path}' has {unit:g}" for unit, path in found.items())
        raise ConfigError(f"{key} is file, but the files differ: {units}.", "Read each unit's files apart.")
    return next(iter(found))
