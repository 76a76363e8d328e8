"""Every import path, name, argument, key and flag of release d680398 is still there."""

import pytest

from tests.released import surface

RELEASED = set(surface.RECORD.read_text(encoding="utf-8").splitlines())
IMPORTS = {line for line in RELEASED if line.startswith("import ")}
# Unset, it now follows what the depth says of itself, and is False where that says nothing.
NEW_DEFAULTS = {
    f"{name} takes relative=False": f"{name} takes relative=None" for name in ("Colorize", "Stereo")
}


@pytest.mark.parametrize("path", sorted(line.removeprefix("import ") for line in IMPORTS))
def test_an_import_path_gives_what_its_package_exports(path):
    exported = {each for each in surface.public_paths() if each.endswith(path[path.index(":") :])}
    assert {surface.imported(each) for each in exported} == {surface.imported(path)}


def test_no_name_argument_key_or_flag_is_gone_or_moved():
    assert sorted({NEW_DEFAULTS.get(line, line) for line in RELEASED - IMPORTS} - surface.lines()) == []
