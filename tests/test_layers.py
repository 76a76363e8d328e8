"""The order of imports, and who may open an input. docs/architecture.md states both."""

import ast
from pathlib import Path

import framepipe

PACKAGE = Path(framepipe.__file__).parent
LAYERS = [
    {"errors", "user_cache", "pixel_meaning", "wording"},
    {"native", "batch", "extras"},
    {"storage", "device"},
    {"config"},
    {"catalog"},
    {"schedule", "decode"},
    {"convert"},
    {"transforms"},
    {"loader", "adapters"},
    {"process", "pipeline"},
    {"write"},
    {"run", "survey"},
    {"cli"},
    {"__main__", "__init__"},
]
READERS = {"config", "catalog", "schedule", "decode", "convert", "transforms", "loader"}
OPENERS = {
    "open",
    "io.open",
    "os.open",
    "os.stat",
    "os.scandir",
    "os.listdir",
    "os.walk",
    "cv2.imread",
    "np.memmap",
}
OPENERS |= {f"os.path.{name}" for name in ("exists", "isfile", "isdir", "getsize")}


def nodes(kind):
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, kind):
                yield path.relative_to(PACKAGE), node


def part(path):
    return path.parts[0].removesuffix(".py")


def test_each_part_imports_only_from_those_before_it():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    wrong = []
    for path, node in nodes(ast.ImportFrom):
        top, *below = (node.module or "").split(".")
        for name in (below[:1] or [each.name for each in node.names]) if top == "framepipe" else []:
            if name not in (part(path), "__version__") and level[name] >= level[part(path)]:
                wrong.append(f"{path}:{node.lineno} imports {name}")
    assert wrong == []


def test_only_storage_opens_an_input():
    calls = [(path, node) for path, node in nodes(ast.Call) if part(path) in READERS]
    assert [f"{path}:{node.lineno}" for path, node in calls if ast.unparse(node.func) in OPENERS] == []
