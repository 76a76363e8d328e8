"""Whole files, through the native reader. Races are staged in `allocate`, between measuring and reading."""

import contextlib
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from framepipe.errors import printable
from framepipe.storage import read_files
from framepipe.storage.encoded import ALIGNMENT, MAX_FILE_BYTES

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX file system")


def read(paths, meanwhile=lambda: None, **options):
    """For each file its bytes, or its error's text. No byte outside a file's room may change."""

    def allocate(size):
        meanwhile()
        return np.full(size, 0xA5, np.uint8)

    outcomes = []
    for part in read_files([*map(str, paths)], allocate, **options):
        assert not (part.offsets % ALIGNMENT).any() and not part.sizes[list(part.errors)].any()
        for end in part.offsets + part.sizes:
            assert part.data[end:][:ALIGNMENT].tolist() == [0xA5] * ALIGNMENT
        outcomes += [
            str(part.errors[row]) if row in part.errors else bytes(view)
            for row, view in enumerate(part.views())
        ]
    return outcomes


@pytest.fixture
def three(tmp_path):
    paths = [tmp_path / name for name in ("before", "middle", "after")]
    for path in paths:
        path.write_bytes(path.name.encode())
    return paths


def middle(paths, *arguments, **options):
    """What the second of `three` gives, which must not affect its neighbours."""
    before, outcome, after = read(paths, *arguments, **options)
    assert (before, after) == (b"before", b"after")
    return outcome


@pytest.mark.parametrize("threads", [1, 3, 1000])
@pytest.mark.parametrize("limit", [1, 50_000, 10**9])
def test_files_come_whole_and_in_order(tmp_path, limit, threads):
    rng = np.random.default_rng(0)
    contents = [
        b"",
        rng.bytes(3 << 20),
        *map(rng.bytes, range(1, 70)),
        *map(rng.bytes, rng.integers(9000, size=130)),
    ]
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    assert read(paths, limit=limit, threads=threads) == contents
    parts = read_files([*map(str, paths)], limit=limit)
    assert all(len(part) == 1 or len(part.data) <= limit for part in parts)


def test_no_paths_give_no_parts():
    assert read([]) == []


@pytest.mark.parametrize(
    "name",
    [
        "größe [1] 100%.png",
        "図 🙂\u0100.png",
        " -rf $HOME;#",
        pytest.param("two\nlines\\*?", marks=posix),
        pytest.param("latin\udce9", marks=pytest.mark.skipif(sys.platform != "linux", reason="not UTF-8")),
    ],
    ids=ascii,
)
def test_odd_names_are_read(three, name):
    three[1] = three[1].rename(three[1].with_name(name))
    assert middle(three) == b"middle"


@pytest.mark.parametrize(
    "name", ["", "middle\0.png", "\ud800", "x" * 5000, "middle/inside"], ids=lambda name: ascii(name[:14])
)
def test_an_impossible_name_spoils_no_other(three, monkeypatch, name):
    monkeypatch.chdir(three[1].parent)
    assert f"'{printable(name)}' cannot be read" in middle([three[0], name, three[2]])


@pytest.mark.parametrize("when", ["before", "meanwhile"])
@pytest.mark.parametrize(
    ("successor", "reason"),
    [
        ("nothing", "No such file|cannot find|not found"),
        ("folder", "not a regular file|denied"),
        pytest.param("pipe", "not a regular file", marks=posix),
        pytest.param("device", "not a regular file", marks=posix),
        pytest.param("loop", "symbolic links", marks=posix),
    ],
)
def test_what_is_no_longer_a_file_is_refused_at_once(three, when, successor, reason):
    path = three[1]
    makers = {
        "nothing": lambda: None,
        "folder": path.mkdir,
        "pipe": lambda: os.mkfifo(path),
        "device": lambda: path.symlink_to("/dev/zero"),
        "loop": lambda: path.symlink_to(path),
    }

    def swap():
        path.unlink()
        makers[successor]()

    if when == "before":
        swap()
    error = middle(three, swap) if when == "meanwhile" else middle(three)
    assert f"'{path}' cannot be read" in error and any(each in error for each in reason.split("|"))


@pytest.mark.parametrize("content", [b"", b"mid", b"MIDDLE", b"middle+", b"longer" * 9000], ids=len)
def test_a_replaced_file_is_read_as_it_now_is(three, content):
    def replace():
        three[1].with_suffix(".new").write_bytes(content)
        three[1].with_suffix(".new").replace(three[1])

    assert middle(three, replace) == content


def test_a_file_that_keeps_growing_is_refused(three):
    def append():
        with three[1].open("ab") as file:
            file.write(bytes(100))

    assert "it is still being written" in middle(three, append)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sysfs")
def test_a_file_shorter_than_it_claims_gives_what_it_holds(three):
    three[1] = three[1].with_name("online")
    three[1].symlink_to("/sys/devices/system/cpu/online")  # its size is given as a page
    assert middle(three) == three[1].read_bytes()


@posix
@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_file_past_the_limit_is_refused_unread(three, when):
    def grow():
        os.truncate(three[1], MAX_FILE_BYTES + 1)

    if when == "before":
        grow()
    assert "holds 2,147,483,648 bytes; the limit" in middle(three, grow)


@posix
def test_a_file_without_permission_is_refused(three, monkeypatch):
    read(three)  # loads the library while that is allowed
    monkeypatch.chdir(three[1].parent)
    os.chmod(".", 0o755)
    for path, mode in zip(three, (0o644, 0, 0o644), strict=True):
        path.chmod(mode)
    with contextlib.ExitStack() as stack:
        if os.geteuid() == 0:  # root may read anything
            os.seteuid(65534)
            stack.callback(os.seteuid, 0)
        error = middle([path.name for path in three])
    assert "'middle' cannot be read: Permission denied" in error


@pytest.mark.skipif(sys.platform != "linux", reason="leases are Linux's")
def test_a_file_that_a_server_has_leased_is_waited_for(three):
    import fcntl

    with three[1].open("r+b") as file, contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGIO, signal.signal(signal.SIGIO, signal.SIG_IGN))
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            pytest.skip("this file system has no leases")
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(middle, three)
            while fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK and not reading.done():
                time.sleep(0.001)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            assert reading.result() == b"middle"


@posix
def test_no_descriptor_stays_open(three):
    before = psutil.Process().num_fds()
    read(
        [*three, three[0].parent, "gone"] * 100,
        lambda: three[1].write_bytes(three[1].read_bytes() + b"+"),
        threads=4,
    )
    assert psutil.Process().num_fds() <= before
