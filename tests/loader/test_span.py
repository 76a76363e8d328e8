from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from framepipe import Pipeline
from framepipe.catalog.source import Media
from framepipe.loader import epoch, source_reader
from framepipe.loader.span import Span, ascending_sections, pool_sections
from tests.loader.numbered import assert_right


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=40),
    st.integers(1, 4),
    st.integers(1, 7),
    st.sampled_from([Media.PNG, Media.VIDEO]),
)
def test_every_use_has_its_frame_from_before_it_is_due_until_after(leading, length, batch, media):
    uses = np.array(leading)[:, None] + 2 * np.arange(length)
    ends = np.minimum(np.arange(batch, len(uses) + batch, batch), len(uses))
    sections = ascending_sections(uses[:, 0], ends)
    source = SimpleNamespace(locate=lambda frames: (frames, frames))
    span = Span(SimpleNamespace(media=[media], source=source, streams={}, sets={}), 100, uses, sections)
    assert [span.frames[slot] for slot in span.slots] == uses.ravel().tolist()
    for use, slot in enumerate(span.slots):
        assert span.due[slot] <= span.first_use[slot] <= 100 + use // length <= span.last_use[slot]
    assert len(span.frames) == len(
        {(section, frame) for section, row in zip(sections, uses, strict=True) for frame in row}
    )
    for section in set(sections.tolist()):  # several batches share one only if they ascend
        own = uses[sections == section, 0]
        assert len(own) <= batch or (np.diff(own) >= 0).all()


def test_a_pool_is_cut_where_it_would_not_fit():
    assert pool_sections(np.array([3, 3, 3, 3, 3, 4, 4, 5]), 2).tolist() == [1, 1, 2, 2, 3, 4, 4, 5]


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_an_epoch_of_many_spans_gives_the_right_frames(fifty, uses, looked_up, batch_size, shuffle):
    before = source_reader._SPAN_USES, epoch._LOOKED_UP
    source_reader._SPAN_USES, epoch._LOOKED_UP = uses, looked_up
    try:
        batches = list(
            Pipeline(
                **fifty,
                device="cpu",
                batch_size=batch_size,
                shuffle=shuffle,
                window={"length": 3, "stride": 1},
            )
        )
    finally:
        source_reader._SPAN_USES, epoch._LOOKED_UP = before
    for batch in batches:
        assert_right(batch, batch.index.numpy()[:, None] + np.arange(3))
        assert [
            files[0].endswith(f"{index}.png")
            for files, index in zip(batch.file, batch.index.tolist(), strict=True)
        ] == [True] * len(batch.file)
    assert sorted(index for batch in batches for index in batch.index.tolist()) == list(range(48))
