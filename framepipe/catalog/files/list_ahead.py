"""Asks a server about many roots at once, so that `storage` has the answers when each root's turn comes."""

import contextlib
from functools import partial

from framepipe.catalog.files.patterns import expand, scan
from framepipe.config.layer import absolute
from framepipe.config.schema import Config
from framepipe.errors import Error
from framepipe.storage import background
from framepipe.storage.paths import is_url


def list_ahead(roots: list[str], config: Config) -> None:
    paths = [stream.path for stream in config.streams.values() if isinstance(stream.path, str)]
    with contextlib.suppress(Error):  # it is reported in its turn
        background.for_each(partial(_list, paths), list(filter(is_url, roots)))


def _list(paths: list[str], root: str) -> None:
    for path in paths:
        for folder in expand(absolute(path, root))[1][:1]:
            scan(folder)
