"""A pipeline's own results, where its inputs' folders and globs would find them again.

A run may write clips beside its clips, or make a folder beside its roots. It lists those next to its
record, and they are then no inputs of a pipeline with that output.
"""

import json
import os
from dataclasses import replace

from framepipe import storage
from framepipe.catalog.files.listing import Listing
from framepipe.catalog.files.names import distinctive
from framepipe.config.output import Output
from framepipe.config.schema import Config


def list_path(output: Output) -> str:
    """Of a JSON list of paths, from the output's folder."""
    return f"{output.record_folder}.own"


def listed(output: Output) -> list[str]:
    try:
        with storage.open_file(list_path(output)) as file:
            return [str(name) for name in json.load(file)]
    except (OSError, ValueError, TypeError):
        return []


class OwnOutput:
    def __init__(self, config: Config) -> None:
        self._paths = {
            storage.resolve(os.path.join(output.folder, name))
            for output in config.output.values()
            for name in listed(output)
        }

    def others(self, paths: list[str]) -> list[str]:
        return [path for path in paths if storage.resolve(path) not in self._paths] if self._paths else paths

    def without(self, listing: Listing) -> Listing:
        """The listing without these clips, unless they are all that it has."""
        others = set(self.others(listing.paths)) if self._paths and listing.holds_clips else None
        if not others:
            return listing
        listing = listing.take([file for file, path in enumerate(listing.paths) if path in others])
        return replace(listing, names=distinctive(listing.paths))
