"""Asks a server about many roots at once, so that `storage` has the answers when each root's turn comes."""

import contextlib
from functools import partial

from framepipe.catalog.patterns import expand, scan
from framepipe.config.layer import absolute
from framepipe.config.schema import Config
from framepipe.errors import Error
from framepipe.storage import background
from framepipe.storage.paths import is_url

_AT_ONCE = 32


def list_ahead(roots: list[str], config: Config) -> None:
    paths = [stream.path for stream in config.streams.values() if isinstance(stream.path, str)]
    urls = list(filter(is_url, roots))
    with contextlib.suppress(Error):  # it is reported in its turn
        for at in range(0, len(urls), _AT_ONCE):
            for begun in [background.start(partial(_list, url, paths)) for url in urls[at : at + _AT_ONCE]]:
                background.result(begun)


def _list(root: str, paths: list[str]) -> None:
    for path in paths:
        for folder in expand(absolute(path, root))[1][:1]:
            scan(folder)
