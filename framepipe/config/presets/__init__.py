"""The bundled pipelines: each is a YAML file in this folder, whose first line describes it."""

from difflib import get_close_matches
from importlib.resources import files

from framepipe.errors import ConfigError


def names() -> list[str]:
    """Every preset's name."""
    found = (file.name for file in files(__name__).iterdir())
    return sorted(name.removesuffix(".yaml") for name in found if name.endswith(".yaml"))


def text(name: str) -> str:
    """A preset's YAML, to print or to copy."""
    known = names()
    if name not in known:
        nearest = get_close_matches(str(name).lower(), known, 1, 0.5)
        raise ConfigError(
            f"preset: there is none called {name!r}",
            *(f"Did you mean {each}?" for each in nearest),
            f"The presets are: {', '.join(known)}",
        )
    return files(__name__).joinpath(f"{name}.yaml").read_text(encoding="utf-8")
