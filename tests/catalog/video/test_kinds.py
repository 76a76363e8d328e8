"""GIF, VOB, M2T and ASF: read when they are asked for, and never in place of a folder's other files."""

import numpy as np
import pytest
from PIL import Image

from framepipe import DecodeError, Pipeline
from tests.catalog.folders import catalog_of, files, touch, write_video
from tests.decode import clips, codec_pairs


def write_gif(path, count=5):
    """Pillow stores only the part of a frame that has changed."""
    frames = [clips.painted(number, 48, 32) // 128 * 255 for number in range(count)]
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, duration=[40, 80, *[40] * (count - 2)])
    return np.stack(frames)


@pytest.mark.parametrize("path", ["a.GIF", ".", "*.GIF"])
def test_a_gif_is_a_video(tmp_path, path):
    frames = write_gif(tmp_path / "a.GIF")
    with Pipeline(root=tmp_path, img=path, device="cpu") as pipe:
        batch = pipe.fetch([4, 1, 2])
    np.testing.assert_array_equal(batch.img.permute(0, 2, 3, 1), frames[[4, 1, 2]])
    np.testing.assert_allclose(batch.timestamp, [0.2, 0.04, 0.12])


@pytest.mark.parametrize("ending", [b"", b";\r\n"])
def test_a_gif_needs_no_tidy_end(tmp_path, ending):
    frames = write_gif(path := tmp_path / "a.gif")
    path.write_bytes(path.read_bytes()[:-1] + ending)
    with Pipeline(img=path, device="cpu", batch_size=8) as pipe:
        np.testing.assert_array_equal(next(iter(pipe)).img.permute(0, 2, 3, 1), frames)


@pytest.mark.parametrize("lost", [3, 20, 100])
def test_a_cut_gif_is_not_taken_for_whole(tmp_path, lost):
    frames = write_gif(path := tmp_path / "a.gif")
    path.write_bytes(path.read_bytes()[:-lost])
    with Pipeline(img=path, device="cpu") as pipe:
        np.testing.assert_array_equal(pipe.fetch([3]).img[0].permute(1, 2, 0), frames[3])
        with pytest.raises(DecodeError, match=r"a\.gif#4"):
            pipe.fetch([4])


@pytest.mark.parametrize(
    ("name", "muxer", "codec"),
    [("A.VOB", "vob", "mpeg2video"), ("a.m2t", "ts", "libx264"), ("a.asf", "asf", "wmv2")],
)
def test_a_container_is_read_under_its_usual_suffix(tmp_path, name, muxer, codec):
    codec_pairs.write(tmp_path / f"new.{muxer}", codec, "yuv420p")
    (tmp_path / f"new.{muxer}").rename(tmp_path / name)
    for keys in ({"img": name}, {"img": "."}, {"img": [name]}):
        assert files(catalog_of(tmp_path, **keys)) == [f"{name}#{n}" for n in range(codec_pairs.FRAMES)]


@pytest.mark.parametrize("path", ["rgb", "rgb/*", "rgb*"])
def test_a_stray_gif_changes_nothing(tmp_path, caplog, path):
    touch(tmp_path, "{}", ["rgb/0.png", "rgb/a.gif", "rgb/b.gif", "rgb.gif"])
    assert files(catalog_of(tmp_path, img=path)) == ["0.png"] and not caplog.messages


def test_beside_other_clips_they_are_left_out_unless_listed(tmp_path, caplog):
    write_video(tmp_path / "a.mkv", 1)
    write_gif(tmp_path / "a.gif", 2)
    codec_pairs.write(tmp_path / "b.asf", "wmv2", "yuv420p")
    assert files(catalog_of(tmp_path, img=".")) == ["a.mkv#0"]
    (warning,) = caplog.messages
    assert "Left out: b.asf\n" in warning
    assert files(catalog_of(tmp_path / "a.*", img="*")) == ["a.mkv#0"]
    assert len(catalog_of(tmp_path, img=["*.mkv", "*.gif", "*.asf"])) == 3 + codec_pairs.FRAMES
