"""The JSON Schema of one YAML file, for editors.

`Config` describes the merged result. One file is looser: it may use the short forms, null removes any
key, and a preset or a keyword may supply what it leaves out.
"""

from typing import Any

from framepipe.config import presets
from framepipe.config.output import BUILT_IN
from framepipe.config.schema import Config

Schema = dict[str, Any]

_TEXT = {"type": ["string", "number"]}  # an editor takes the folder 0010 for a number
_PATHS = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}
_PROCESSOR = {"anyOf": [{"enum": [*BUILT_IN]}, {"type": "string", "pattern": "^.+:.+$"}]}
_OPTIONS = {"type": ["object", "null"]}
_STEP = {
    "anyOf": [
        _PROCESSOR,
        {"type": "object", "propertyNames": _PROCESSOR, "additionalProperties": _OPTIONS, "maxProperties": 1},
    ]
}
_MERGED = ("Stream", "Window", "Poses", "Output", "MixedSet", "Views")


def json_schema() -> Schema:
    schema = Config.model_json_schema()
    models, keys = schema["$defs"], schema["properties"]
    short_forms = {
        "Stream": _PATHS,
        "Pair": {"enum": models["Pair"]["properties"]["by"]["enum"]},
        "Window": {"type": "integer", "minimum": 1},
        "Views": {"type": "integer", "minimum": 1},
        "Intrinsics": {"type": ["string", "array"]},
        "Camera": _TEXT,
        "Poses": _TEXT,
        "Output": {"type": "string"},
    }
    for data in (keys, models["MixedSet"]["properties"]):
        _retype(data["preset"], {"enum": presets.names()})
        _retype(data["root"], _PATHS)
    _retype(keys["process"], {"anyOf": [_STEP, {"type": "array", "items": _STEP}]})
    _retype(models["Stream"]["properties"]["path"], _PATHS)
    for model in (schema, *(models[name] for name in _MERGED)):
        model.pop("required", None)
    for model in (schema, *models.values()):
        for key in model.get("properties", {}).values():
            _allow_null(key)
    for named in ("extra", "output"):
        _allow_null(keys[named]["anyOf"][0]["additionalProperties"])
    for name, short in short_forms.items():
        models[name] = {"anyOf": [short, models[name]]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "framepipe"}


def _retype(key: Schema, new: Schema) -> None:
    """Replace what a key accepts, and keep what describes it."""
    described = {name: key[name] for name in ("description", "default") if key.get(name) is not None}
    key.clear()
    key.update(described | new)


def _allow_null(key: Schema) -> None:
    accepts = {name: value for name, value in key.items() if name not in ("title", "description", "default")}
    choices = accepts["anyOf"] if [*accepts] == ["anyOf"] else [accepts]
    _retype(key, {"anyOf": [*(each for each in choices if each != {"type": "null"}), {"type": "null"}]})
