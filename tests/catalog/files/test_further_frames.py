import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from framepipe import Pipeline, storage
from framepipe.catalog.files.further_frames import has_further_frames
from framepipe.config.load import load_config
from framepipe.survey.check import check
from tests.catalog.folders import catalog_of, touch

KINDS = [("PNG", "L", {}), ("WEBP", "L", {}), ("TIFF", "L", {}), ("TIFF", "I;16B", {})]
KINDS += [("TIFF", "L", {"big_tiff": True})]


def saved(count, format="PNG", mode="L", keys=None):
    first, *rest = (Image.new(mode, (8, 8), 40 * number + 9) for number in range(count))
    first.save(file := io.BytesIO(), format, save_all=count > 1, append_images=rest, **(keys or {}))
    return file.getvalue()


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_further_frames_are_seen(kind, count):
    assert has_further_frames(io.BytesIO(saved(count, *kind))) == (count > 1)


@pytest.mark.parametrize(("types", "pages"), [([0, 1, 1], False), ([0, 4], False), ([2, 1, 2], True)])
def test_an_overview_or_a_mask_is_no_page(types, pages):
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for each in types:
            Image.new("L", (8, 8)).save(writer, "TIFF", tiffinfo={254: each})
            writer.newFrame()
        assert has_further_frames(file) == pages


@given(st.sampled_from(KINDS), st.integers(0, 200), st.binary(max_size=8), st.integers(0, 400))
def test_damage_is_left_to_the_decoder(kind, at, junk, length):
    data = bytearray(saved(2, *kind))
    data[at : at + len(junk)] = junk
    assert has_further_frames(io.BytesIO(data[:length])) in (True, False)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_pipeline_warns_and_gives_the_first_frame(tmp_path, caplog, format):
    for number, count in enumerate((1, 3, 1)):
        (tmp_path / f"{number}.{format}").write_bytes(saved(count, format))
    with Pipeline(img=tmp_path, device="cpu") as pipe:
        assert np.unique(pipe.fetch([1]).img).tolist() == [9] and len(pipe) == 3
    (warning,) = caplog.messages
    assert "further frames" in warning and f"1.{format}" in warning and f"0.{format}" not in warning


def test_a_pipeline_opens_few_files_of_many(tmp_path, monkeypatch):
    touch(tmp_path, "{}.png", range(500))
    opened, open_file = [], storage.open_file
    monkeypatch.setattr(storage, "open_file", lambda path: opened.append(path) or open_file(path))
    catalog_of(tmp_path, img=".")
    assert len(opened) == 16


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_check_finds_one_among_many(tmp_path, format):
    for number in range(200):
        (tmp_path / f"{number:03}.{format}").write_bytes(saved(3 if number == 101 else 1, format))
    report = check(load_config(None, {"img": str(tmp_path), "device": "cpu"}))
    (warning,) = report.warnings
    assert "further frames" in warning and f"101.{format}" in warning
    assert len(report.faults) == (format == "WEBP")
