"""Every example in the README, docs/ and pipelines/ runs, and every link between them leads somewhere.

A page's blocks run in order, in a scratch folder that holds copies of sample_media/ and pipelines/:

- `python` blocks share one namespace.
- A `yaml` block is a whole pipeline, and must deliver a batch.
- In a `console` block each `$ framepipe ...` line must succeed, unless the text under it shows an
  error, which must then be the one raised. `> FILE` and a trailing backslash work as in a shell.
- A block whose first line is `# some/name.py` or `# some/name.yaml` is first saved under that name.
"""

import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

import pytest

from framepipe import Pipeline
from framepipe.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
RUNNABLE, INERT = {"python", "yaml", "console"}, {"text", "sh", "json", "toml", "powershell"}


def blocks(page):
    """The line, language and text of each fenced block."""
    text = page.read_text("utf-8")
    for found in BLOCK.finditer(text):
        yield text.count("\n", 0, found.start()) + 2, found[2], textwrap.dedent(found[3])


def pages(found):
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    for folder in ("sample_media", "pipelines"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def run_commands(text, capsys):
    for command, shown in re.findall(
        r"^\$ framepipe\b(.*)\n((?:(?!\$ ).*\n)*)", text.replace("\\\n", " "), re.M
    ):
        words, target = shlex.split(command, comments=True), None
        if ">" in words:
            *words, _, target = words
        capsys.readouterr()
        status, printed = main(words), capsys.readouterr()
        errors = re.findall(r"^\w+Error:", shown, re.MULTILINE)
        told = f"framepipe{command}\n{printed.out}{printed.err}"
        assert bool(status) == bool(errors), told
        assert all(error in printed.out + printed.err for error in errors), told
        if target:
            Path(target).write_text(printed.out, "utf-8")


@pages([page for page in PAGES if any(language in RUNNABLE for _, language, _ in blocks(page))])
def test_examples_run(page, scratch, monkeypatch, capsys):
    module = ModuleType("example")  # a real one, so that the page's classes pickle
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for line, language, text in blocks(page):
        named = re.match(r"# (\S+\.(?:py|yaml))\n", text)
        file = scratch / (named[1] if named else f"{page.stem}-line-{line}.{language}")
        if named or language == "yaml":
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        if language == "python":
            exec(compile("\n" * (line - 1) + text, str(page), "exec"), vars(module))
        elif language == "yaml":
            with Pipeline.from_yaml(file) as pipe:
                assert len(next(iter(pipe)).img)
        elif language == "console":
            run_commands(text, capsys)


@pages(PAGES)
def test_no_block_escapes_by_its_language(page):
    assert {language for _, language, _ in blocks(page)} <= RUNNABLE | INERT


@pages(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    links = re.findall(r"(?:\]\(|(?:src|href|srcset)=\")(?!\w+:)([^)\"\s]+)", prose)
    assert [link for link in links if not leads_somewhere(page, unquote(link))] == []


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text("utf-8")), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("pipelines/*")))
def test_each_pipeline_runs_and_checks_clean(name, scratch, capsys):
    assert main(["run", f"pipelines/{name}"]) == 0
    assert main(["check", f"pipelines/{name}"]) == 0
    assert "No faults, no warnings." in capsys.readouterr().out


def test_the_lowest_versions_are_those_required():
    required = re.search(
        r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text("utf-8"), re.M | re.S
    )
    stated = re.findall(r"(?<=\| )([\w-]+) \| (\d[\d.]*) ", (ROOT / "docs/install.md").read_text("utf-8"))
    assert dict(stated) == dict(re.findall(r'"([\w-]+)>=([\d.]+)', required[1]))
