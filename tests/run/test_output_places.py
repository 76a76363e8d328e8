"""Where a run may write: alone, clear of its inputs, on any disk, and beside programs that hold its files."""

import errno
import os
import subprocess
import sys
import tempfile

import filelock
import pytest

from framepipe import ConfigError, Error, OutputError, Pipeline, native
from framepipe.run import run
from framepipe.write import Writer, atomic
from tests.run.project import Stop, clip, frames, picture, resume, values
from tests.run.scene import contents

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, or names that Windows forbids")


@pytest.mark.parametrize("how", [{}, {"resume": True}, {"overwrite": True}])
@pytest.mark.parametrize(
    ("first", "second"), [("out/a.mp4",) * 2, ("out/{name}.png",) * 2, ("out/{name}.png", "out/{index}.png")]
)
def test_a_second_run_into_one_output_is_refused(first, second, how, here):
    def meanwhile(batch):
        if batch.index[0] == 3:
            with pytest.raises(OutputError, match="Another run is writing"):
                run(Pipeline(img="other", output={"img": second}), **how)
            assert resume(img="other", output={"img": "out/other.npy"}).samples == 6

    frames(here / "rgb"), frames(here / "other", [99] * 6)
    assert resume(img="rgb", process=[meanwhile], output={"img": first}).samples == 6
    assert run(Pipeline(img="other", output={"img": second}), overwrite=True).samples == 6


def test_a_lock_ends_with_its_process(here):
    frames(here / "rgb")
    pipe = Pipeline(img="rgb", output={"img": "out/a.npy"})
    os.makedirs("out/.framepipe")
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", hold, pipe.config.output["img"].record_folder + ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(OutputError, match="Another run"):
            run(pipe)
        holder.kill()
    assert run(pipe).samples == 6


def test_a_drive_without_locks_is_written_with_a_warning(here, monkeypatch, caplog):
    def no_locks(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    frames(here / "rgb")
    assert resume(img="rgb", output={"img": "out/a.npy"}).samples == 6
    assert "cannot be locked (No locks available)" in caplog.text


@pytest.mark.parametrize(
    ("keys", "path", "harmless"),
    [
        ({"img": "a/rgb/*.png"}, "a/rgb/{name}_out.png", "a/rgb/{name}.jpg"),
        ({"img": "a/rgb/%d.png"}, "a/rgb/9{name}.png", "a/rgb/x{name}.png"),
        ({"img": "a/**/*.png"}, "a/new/deep/{name}.png", "a/.hidden/{name}.png"),
        ({"img": "a/*/*.{png,jpg}"}, "a/out/{name}.jpg", "a/out/deep/{name}.jpg"),
        ({"img": "a/rgb/*"}, "a/rgb/all.npy", "a/rgb/out/{name}.png"),
        ({"img": "a/rg*"}, "a/rgb/x{name}.png", "a/out/{name}.png"),
        ({"img": ["a/rgb/0.png", "a/rgb/[1-5]*.png"]}, "a/rgb/1{name}.png", "a/rgb/0{name}.png"),
        ({"root": "*", "img": "rgb/*.png"}, "new/rgb/{name}.png", "new/{name}.png"),
        pytest.param({"img": "a/rgb/*.png"}, "link/x{name}.png", "link/{name}.npy", marks=posix),
    ],
)
def test_frames_are_not_written_where_the_input_would_find_them(keys, path, harmless, here):
    frames(here / "a/rgb")
    if "link" in path:
        (here / "link").symlink_to("a/rgb")
    before, pipe = contents(here), Pipeline(**keys)
    with pytest.raises(OutputError, match="would find it"):
        resume(**keys, output={"img": path})
    with pytest.raises(OutputError, match="would find it"), Writer({"img": path}, source=pipe) as writer:
        writer.write(pipe.fetch([0]))
    assert contents(here) == before
    assert [resume(**keys, output={"img": harmless}).samples for _ in range(2)] == [6, 0]


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"img": "clips"}, "clips/{sequence}_3d.mkv"),
        ({"img": "clips/*.mkv", "depth": "depth"}, "clips/{sequence}_3d.mkv"),
        ({"img": "**/?.mkv", "root": "clips"}, "clips/out/{sequence}.mkv"),
        ({"root": "clips/*.mkv", "img": "*.mkv"}, "clips/{sequence}_3d.mkv"),
        ({"root": "clips/*", "img": "*.mkv"}, "clips/out/{sequence}.mkv"),
    ],
)
def test_clips_beside_their_inputs_resume_and_are_written_over(keys, path, here):
    for folder in ("clips", "depth"):
        clip(here / folder / "a.mkv", [1, 2]), clip(here / folder / "b.mkv", [3, 4])
    keys |= {"output": {"img": {"path": path, "codec": "ffv1"}}}
    with pytest.raises(Error, match="stop here"):
        resume(**keys, process=[Stop(3)])
    assert [resume(**keys, process=[Stop()]).samples for _ in range(2)] == [2, 0]
    assert run(Pipeline(**keys), overwrite=True).samples == 4
    results = [
        file for file in sorted(here.glob("clips/**/*.mkv")) if len(file.stem) > 1 or "out" in file.parts
    ]
    assert list(map(values, results)) == [[1, 2], [3, 4]]


def test_another_pipeline_reads_those_clips_and_never_replaces_them(here):
    clip(here / "clips/a.mkv", [1, 2])
    resume(img="clips", output={"img": "clips/{sequence}_3d.mkv"})
    assert len(Pipeline(img="clips")) == 4
    with pytest.raises(OutputError, match="is an input"):
        run(Pipeline(img="clips", output={"img": "clips/a_3d.mkv"}), overwrite=True)


@posix
@pytest.mark.parametrize("path", ["out/{sequence}/{name}.png", "out/{sequence}/new/all.npy"])
def test_a_folder_that_is_a_link_to_another_disk(path, here):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == here.stat().st_dev:
        pytest.skip("needs a second disk")
    frames(here / "rgb")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        (here / "out").mkdir(), (link := here / "out" / here.name).symlink_to(other)
        assert [resume(img="rgb", output={"img": path}).samples for _ in range(2)] == [6, 0]
        assert values(link if "png" in path else link / "new/all.npy") == [0, 1, 2, 3, 4, 5]
        assert not [*link.rglob("*.part"), *here.glob("out/.framepipe/*/*.part")]


@pytest.mark.parametrize("path", ["out/a.npy", "out/{name}.png"])
def test_a_denied_rename_is_tried_again_and_then_explained(path, here, monkeypatch):
    replace, call, denials = os.replace, native.call, [100]

    def held(source, destination):
        if str(destination).endswith(("a.npy", "3.png")) and denials[0]:
            denials[0] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, destination)

    def held_from_c_too(name, *arguments):
        return 0 if name == "write_files" else call(name, *arguments)

    monkeypatch.setattr(native, "call", held_from_c_too)
    monkeypatch.setattr(os, "replace", held), monkeypatch.setattr(atomic, "_PAUSES_S", (0, 0, 0))
    frames(here / "rgb")
    with pytest.raises(OutputError, match=r"(a\.npy|3\.png)' could not be written.*\n.*Close any program"):
        resume(img="rgb", output={"img": path})
    denials[0] = 3
    resume(img="rgb", output={"img": path})
    assert values(here / ("out" if "png" in path else path)) == [0, 1, 2, 3, 4, 5]


@posix
def test_messages_show_single_backslashes(here):
    def fails(batch):
        raise RuntimeError

    picture(here / "a\\b/0.png", 0), picture(here / "c\\d.png", 0)
    for keys in (
        {"output": {"img": "c\\d.png"}},
        {"output": {"img": "c\\d.gif"}},
        {"output": {"img": "a\\b/{name}.png"}},
        {"output": {"img": "c\\d.png/x.png"}},
        {"process": [fails]},
        {"process": ["c\\d.py:f"]},
        {"batch_size": "c\\d"},
    ):
        with pytest.raises(Error, match=r"[ac]\\[bd]"):
            resume(img="a\\b", **keys)


@pytest.mark.parametrize(
    "pattern",
    [
        "{index:99999999999}",
        "{index:0300d}",
        "{name:>4000000000}",
        "{index:c}",
        "{name:{index}}",
        "{index:.2000000000f}",
        "{name:d}",
        "{index:s}",
        "{index!z}",
        "a\0{name}",
    ],
)
def test_an_absurd_pattern_is_a_config_error(pattern, sample_media):
    with pytest.raises(ConfigError, match=r"output\.img"):
        Pipeline(img=sample_media / "rgb", output={"img": f"{pattern}.png"})


def test_odd_but_sound_patterns_work(here):
    picture(here / "rgb/a.png", 0)
    resume(img="rgb", output={"img": "out/{index:#04x}{name:c>3}{sequence:.2}{index:.1f}.png"})
    assert list(contents(here / "out")) == ["0x00ccapr0.0.png"]
