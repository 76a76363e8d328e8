"""Every JPEG decoder gives the same answer."""

import io
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from framepipe import DeviceError, Pipeline
from framepipe.decode.choose import open_decoder
from framepipe.decode.stills import gpu_jpeg, jpeg_file
from framepipe.decode.stills.gpu_jpeg import check_driver, why_declined
from tests.decode.still_files import by_pillow, exif, noise, on_host, request, samples, write

GPU_DECODERS = [
    pytest.param(name, marks=pytest.mark.gpu)
    for name in ["nvimgcodec", *(["dali"] if sys.platform == "linux" else [])]
]
CUDA = torch.device("cuda:0")


def saturated(height, width, seed=0):
    """Squares of the purest colours, whose edges fall anywhere in JPEG's blocks."""
    squares = 255 * (noise((height // 13 + 1, width // 13 + 1, 3), seed=seed) % 2)
    return np.ascontiguousarray(squares.repeat(13, 0).repeat(13, 1)[:height, :width])


def jpeg(picture, **options):
    return by_pillow(picture, "JPEG", **{"quality": 90, **options})


def sampled(factors):
    return cv2.imencode(".jpg", PICTURE, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors])[1].tobytes()


PICTURE = saturated(250, 330)
PLAIN = jpeg(PICTURE)
TAKEN = {
    "420": PLAIN,
    "422": jpeg(PICTURE, subsampling="4:2:2"),
    "444": jpeg(PICTURE, subsampling="4:4:4"),
    "grey": jpeg(PICTURE[..., 0]),
    "progressive": jpeg(PICTURE, progressive=True),
    "odd": jpeg(saturated(251, 333)),
    "coarse": jpeg(PICTURE, quality=10, optimize=True),
    "rotated": jpeg(PICTURE, exif=exif(6)),
    "trailing": PLAIN + b"a phone's video clip",
    "411": sampled(0x411111),
    "440": sampled(0x121111),
    "cmyk": jpeg(Image.fromarray(PICTURE).convert("CMYK")),
    "small": jpeg(noise((3, 9, 3))),
}
DECLINED = {
    "RGB in place of YCbCr": jpeg(PICTURE, keep_rgb=True),
    "no Huffman tables": PLAIN[: PLAIN.index(b"\xff\xc4")] + PLAIN[PLAIN.index(b"\xff\xda") :],
    "stray bytes": PLAIN[:20] + b"\0\1\2" + PLAIN[20:],
    "pixels wide": jpeg(noise((4, 4, 3))),
}


@pytest.fixture(
    params=[
        ("opencv", "cpu"),
        pytest.param(("opencv", "cuda:0"), marks=pytest.mark.gpu),
        *(pytest.param((each.values[0], "cuda:0"), marks=each.marks) for each in GPU_DECODERS),
    ],
    ids="-".join,
)
def route(request):
    return dict(zip(("decoder", "device"), request.param, strict=True))


def libjpeg(source):
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def assert_close(pixels, expected, name=""):
    if isinstance(pixels, torch.Tensor):
        pixels = pixels.permute(1, 2, 0).cpu().numpy()
    assert pixels.shape == expected.shape, name
    assert (np.abs(pixels.astype(np.int16) - expected) <= 3).mean() >= 0.99, name


def folder(path, contents):
    return [write(path / f"{number}.jpg", content) for number, content in enumerate(contents)]


def check_run(route, paths, refused):
    """One pipeline takes all the files, since the GPU's JPEG engines are slow to start."""
    with Pipeline(img=list(map(str, paths)), on_error="skip", max_skipped=len(paths), **route) as pipe:
        frames = {Path(batch.file[0]): batch.img[0] for batch in pipe}
        stats = pipe.stats()
    assert set(frames) == set(paths) - set(refused)
    assert stats["frames"]["img"] == {route["decoder"]: len(frames)}
    for path, pixels in frames.items():
        assert pixels.device == torch.device(route["device"])
        assert_close(pixels, libjpeg(path), path)
    errors = {Path(each["file"]): each["error"] for each in stats["skipped"]}
    for path, reason in refused.items():
        assert path.name in errors[path] and reason in errors[path]


def test_real_files_come_out_right_and_upright(data, route):
    folders = ("redwood_livingroom1/image", "jpeg_exif_orientation", "format_variants/*")
    paths = [path for name in folders for path in sorted(data.glob(f"{name}/*.jpg"))]
    paths = [path for path in paths if path.name != "testimgari.jpg"]  # not every Pillow reads it
    assert len(paths) == 30 + 8 + 8
    check_run(route, paths, {data / "format_variants/libjpeg-turbo/monkey12.jpg": "12-bit"})


def test_kinds_and_sizes_mix_and_bad_files_spare_their_neighbours(tmp_path, route):
    tables = PLAIN.index(b"\xff\xc4") + 5
    faults = {
        "cut short": PLAIN[:5000],
        "empty": b"",
        "damaged": PLAIN[:tables] + b"\xee" * 10 + PLAIN[tables + 10 :],
    }
    if route["decoder"] != "opencv":  # asked for by name, it does not fall back
        faults |= DECLINED
    paths = folder(tmp_path, [*TAKEN.values(), *faults.values(), *TAKEN.values()])
    check_run(route, paths, dict(zip(paths[len(TAKEN) :], faults, strict=False)))


@pytest.mark.parametrize("name", ["420", "progressive"])
def test_the_host_notices_data_lost_from_the_middle(tmp_path, capfd, name):
    (path,) = folder(tmp_path, [TAKEN[name][:9000] + jpeg_file.END])
    assert "0.jpg' cannot be decoded: its image data is damaged" in str(on_host([path])[0])
    assert capfd.readouterr().err == ""


def test_auto_gives_the_host_what_a_gpu_would_decode_differently(tmp_path, device):
    contents = [PLAIN, *DECLINED.values(), by_pillow(PICTURE, "PNG")]
    folder(tmp_path / "img", contents)
    folder(tmp_path / "depth", [TAKEN["grey"]] * len(contents))
    with Pipeline(root=tmp_path, img="img", depth="depth", device=device) as pipe:
        batches = list(pipe)
        counts = pipe.stats()["frames"]
    assert counts["img"]["opencv"] == len(contents) - (device.type == "cuda")
    assert counts["depth"] == {"opencv": len(contents)}
    for batch, content in zip(batches, contents, strict=True):
        assert_close(batch.img[0], libjpeg(content))
        np.testing.assert_array_equal(batch.depth[0, 0].cpu(), libjpeg(TAKEN["grey"])[..., 0])


def test_the_header_alone_decides_what_a_gpu_takes():
    assert [why_declined(jpeg_file.describe(content)) for content in TAKEN.values()] == [None] * len(TAKEN)
    for reason, content in DECLINED.items():
        assert reason in why_declined(jpeg_file.describe(content))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 8), st.booleans(), st.binary(max_size=30))
def test_headers_are_read_right(width, height, orientation, progressive, junk):
    # A comment may hold anything, such as a whole thumbnail.
    content = jpeg(
        noise((height, width, 3)),
        exif=exif(orientation),
        progressive=progressive,
        comment=junk + PLAIN[:700] + jpeg_file.END,
    )
    header = jpeg_file.describe(content + junk)
    assert (header.width, header.height, header.orientation) == (width, height, orientation)
    with pytest.raises(ValueError, match="cut short"):
        jpeg_file.describe(content[: -1 - len(junk)])


@pytest.mark.parametrize("name", GPU_DECODERS)
def test_pixels_do_not_depend_on_the_group_or_the_thread(tmp_path, name):
    paths = folder(tmp_path, [*TAKEN.values(), *(jpeg(saturated(96, 128, seed)) for seed in range(260))])
    decoder = open_decoder(name, CUDA, 8)
    alone = [samples(decoder.decode(request([path]))[0]) for path in paths]
    together = {}

    def work(size):
        with torch.cuda.stream(torch.cuda.Stream()):
            groups = [paths[at : at + size] for at in range(0, len(paths), size)]
            together[size] = [samples(frame) for group in groups for frame in decoder.decode(request(group))]

    threads = [threading.Thread(target=work, args=(size,)) for size in (1, 14, 1000)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    decoder.close()
    assert len(together) == 3
    for frames in together.values():
        assert [np.array_equal(*pair) for pair in zip(frames, alone, strict=True)] == [True] * len(paths)


@pytest.mark.parametrize("name", GPU_DECODERS)
def test_reopening_adds_no_thread_or_descriptor(tmp_path, name):
    paths, process = folder(tmp_path, TAKEN.values()), psutil.Process()
    held, decoders = [], []

    def count():
        return np.array(
            [process.num_threads(), process.num_handles() if psutil.WINDOWS else process.num_fds()]
        )

    for _ in range(4):
        decoders.append(open_decoder(name, CUDA, 8))
        assert_close(samples(decoders[-1].decode(request(paths))[0]), libjpeg(PLAIN))
        decoders[-1].close()
        held.append(count())
    # The threads that read the files are counted until the kernel has reaped them. A leak stays.
    deadline = time.monotonic() + 20
    while (count() > held[0]).any():  # the first round starts what the process keeps
        assert time.monotonic() < deadline, (held, count())
        time.sleep(0.05)


@pytest.mark.gpu
def test_a_library_too_new_for_the_driver_names_the_build_to_install():
    with pytest.raises(DeviceError, match=r'(?s)built for CUDA 99.*pip install "library-cu1[23]"'):
        check_driver("library", 99, "library-cu{}")


@pytest.mark.gpu
@pytest.mark.skipif(sys.platform != "linux", reason="DALI exists for Linux only")
def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    monkeypatch.setattr(gpu_jpeg, "_spare", {})
    with pytest.raises(DeviceError, match=r'pip install "nvidia-dali-cuda1[23]0'):
        open_decoder("dali", CUDA, 1)
