import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from framepipe.storage.encoded import ALIGNMENT, Encoded, room_for, unreadable

FILES = st.lists(st.none() | st.sampled_from([b"", b"ab", b"abc", b"abd" * 20]), min_size=1, max_size=8)


def encoded(files):
    """None stands for a file that could not be read."""
    sizes = np.array([len(each or b"") for each in files], np.int64)
    room = room_for(sizes)
    data = b"".join((each or b"").ljust(size, b"c") for each, size in zip(files, room, strict=True))
    errors = {row: unreadable("file", "it is gone") for row, each in enumerate(files) if each is None}
    return Encoded(np.frombuffer(data, np.uint8), room.cumsum() - room, sizes, errors)


@given(FILES, st.data())
def test_taken_rows_keep_their_bytes_errors_and_spare_room(files, data):
    rows = sorted(data.draw(st.sets(st.integers(0, len(files) - 1), min_size=1)))
    taken = encoded(files).take(np.array(rows, np.int64))
    found = [None if row in taken.errors else bytes(view) for row, view in enumerate(taken.views())]
    assert found == [files[row] for row in rows]
    assert len(taken.data) >= taken.offsets[-1] + taken.sizes[-1] + ALIGNMENT


@given(FILES, st.integers(1, 70))
def test_files_are_grouped_by_their_start(files, length):
    expected = {}
    for row, content in enumerate(files):
        if content is not None:
            expected.setdefault(content[:length], []).append(row)
    assert [(start, rows.tolist()) for start, rows in encoded(files).by_start(length)] == [*expected.items()]
