"""Finding `file.py:name` and `module:name`. This is the only place that imports a user's code."""

import hashlib
import importlib
import importlib.util
import os
import sys
from functools import reduce
from types import ModuleType
from typing import Any

from framepipe.errors import ConfigError


def find(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    try:
        module = _import_file(where) if where.endswith(".py") else _import_module(where)
    except SystemExit as error:
        raise ConfigError(
            f"{where} ended the program as it was imported, with {error.code!r}.",
            'Put its script part, such as argparse, under if __name__ == "__main__":',
        ) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise ConfigError(f"{where} has no {name!r}.", f"It defines: {', '.join(own) or 'nothing'}") from None


def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise ConfigError(
            f"process names '{path}', which does not exist.", "It is relative to the YAML file."
        )
    with open(path, "rb") as file:
        source = file.read()
    name = f"framepipe_processor_{hashlib.sha256(os.fsencode(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        if os.path.dirname(path) not in sys.path:
            sys.path.append(os.path.dirname(path))  # so that it can import its neighbours, as a script can
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    if _module_file(name) is None:
        raise ConfigError(
            f"process names the module {name!r}, which cannot be found.",
            "Install it, or name its file, as in my.py:function",
        )
    return importlib.import_module(name)


def _module_file(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return "" if name in sys.modules else None
    return (spec.origin or "") if spec else None


def source_file(use: Any) -> str | None:
    if not isinstance(use, str):
        return None
    where = use.rpartition(":")[0]
    return where if where.endswith(".py") or not where else _module_file(where)
