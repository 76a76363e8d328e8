"""What a program may use, a line for each name, argument, key and flag; and the script that recorded it.

PYTHONPATH=<a checkout of d680398> python tests/released/surface.py
"""

import dataclasses
import inspect
import json
from importlib import import_module
from pathlib import Path

import typer

import framepipe
from framepipe.cli import app

RECORD = Path(__file__).with_name("surface.txt")
PACKAGES = ("framepipe", "framepipe.process", "framepipe.run", "framepipe.write")
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}


def public_paths():
    """Each exported name, from its package and from the module that defines it."""
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            yield f"{package.__name__}:{name}"
            yield f"{getattr(package, name).__module__}:{name}"


def imported(path):
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)


def python_lines():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            value = getattr(package, name)
            if not inspect.isclass(value):
                yield from _arguments(name, value)
            elif issubclass(value, Exception):
                yield from (f"{name} derives from {base.__name__}" for base in value.__mro__[1:-3])
            else:
                yield from _arguments(name, value)
                yield from _members(name, value)


def _members(name, cls):
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    for member, value in inspect.getmembers(cls):
        if member[0] != "_" or member in PROTOCOLS:
            yield f"{name}.{member}"
            if member[0] != "_" and inspect.isroutine(value):
                yield from _arguments(f"{name}.{member}", value)


def _arguments(name, function):
    """A new argument adds lines and changes none, unless it takes another's place or must be given."""
    arguments = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = [each.name for each in arguments if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{name} needs ({', '.join(needed)})"
    for place, each in enumerate(arguments):
        if each.kind is each.VAR_KEYWORD:
            yield f"{name} takes any keyword"
        elif each.kind is each.VAR_POSITIONAL:
            yield f"{name} takes any number, from place {place}"
        else:
            default = "" if each.default is each.empty or callable(each.default) else f"={each.default!r}"
            yield f"{name} takes {each.name}{default}"
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{name} takes {each.name} at place {place}"


def flag_lines():
    group = typer.main.get_command(app)
    for name, command in {"framepipe": group, **group.commands}.items():
        yield f"command {name}"
        for place, each in enumerate(command.params):
            if each.param_type_name == "argument":
                yield f"command {name} takes an argument at place {place}"
            else:
                value = "" if each.is_flag else " VALUE"
                yield from (f"command {name} {flag}{value}" for flag in each.opts + each.secondary_opts)


def key_lines():
    # The tests may run on an installed wheel, which has no docs beside it.
    checkout = Path(framepipe.__file__).parents[1] if __name__ == "__main__" else RECORD.parents[2]
    schema = json.loads((checkout / "docs/pipeline.schema.json").read_bytes())
    return _keys(schema, "key ", schema["$defs"])


def _keys(node, path, definitions):
    """Each key, and each word that it allows. A list's item and a name of the user's are both `*`."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield from _keys(definitions[node["$ref"].rpartition("/")[2]], path, definitions)
    for word in node.get("enum", [node["const"]] if "const" in node else []):
        yield f"{path[:-1]}: {word}"
    for name, value in node.get("properties", {}).items():
        yield path + name
        yield from _keys(value, f"{path}{name}.", definitions)
    for choice in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
        yield from _keys(choice, path, definitions)
    for inner in ("items", "additionalProperties"):
        yield from _keys(node.get(inner), f"{path}*.", definitions)


def lines():
    return {*python_lines(), *flag_lines(), *key_lines()}


if __name__ == "__main__":
    recorded = sorted({f"import {path}" for path in public_paths()} | lines())
    RECORD.write_text("\n".join(recorded) + "\n", encoding="utf-8", newline="\n")
