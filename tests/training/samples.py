"""Batches in a form that compares with ==."""

from zlib import crc32

RANDOM = [{"random_crop": [16, 16]}, {"random_flip": 0.5}, {"color_jitter": {"brightness": 0.3}}]


def samples(batch):
    """Each sample's number and checksums, fillers left out."""
    rows = zip(batch.index, batch.repeated, batch.img.cpu().numpy(), batch.depth.cpu().numpy(), strict=True)
    return [
        (int(index), crc32(img.tobytes()), crc32(depth.tobytes()))
        for index, repeated, img, depth in rows
        if not repeated
    ]


def flat(batches):
    return [sample for batch in batches for sample in samples(batch)]
