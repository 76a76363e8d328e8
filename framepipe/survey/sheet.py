"""Drawing a contact sheet: labelled tiles in a grid, over a scale of the depth colours."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
"""`[H,W,3]` RGB."""

_GAP, _LINE = 8, 22
_PAPER, _INK = 24, (225, 225, 225)
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.45
_SHAPE = 2.0  # the sheet's width over its height, roughly


def contact_sheet(tiles: list[tuple[Picture, str]], scale: tuple[Picture, str, str] | None) -> Picture:
    """`tiles` are pictures and their labels; `scale` is a row of colours and the labels of its two ends."""
    width = max(picture.shape[1] for picture, _ in tiles) + _GAP
    height = max(picture.shape[0] for picture, _ in tiles) + _LINE + _GAP
    columns = min(max(round(math.sqrt(len(tiles) * _SHAPE * height / width)), 1), len(tiles))
    bottom = math.ceil(len(tiles) / columns) * height + _GAP
    sheet = np.full((bottom + (_LINE + _GAP if scale else 0), columns * width + _GAP, 3), _PAPER, np.uint8)
    for number, (picture, label) in enumerate(tiles):
        top, left = _GAP + number // columns * height, _GAP + number % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        _write(sheet[:, left : left + width - _GAP], label, top + picture.shape[0])
    if scale:
        colours, first, last = scale
        start = _GAP + _write(sheet[:, _GAP:], first, bottom) + _GAP
        bar = sheet[bottom + 4 : bottom + _LINE - 2, start : start + colours.shape[1]]
        bar[:] = colours[:, : bar.shape[1]]
        _write(sheet[:, start + bar.shape[1] + _GAP :], last, bottom)
    return sheet


def _write(paper: Picture, text: str, top: int) -> int:
    """Write a line at the left edge, keeping its end if it is too long. Returns its width."""
    text = text.encode("ascii", "replace").decode()  # all that OpenCV 4's font has
    while text and (width := cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)[0][0]) > paper.shape[1]:
        text = text[1:]
    if not text:
        return 0
    line = np.ascontiguousarray(paper[top : top + _LINE])
    cv2.putText(line, text, (0, _LINE - 6), _FONT, _FONT_SCALE, _INK, 1, cv2.LINE_AA)
    paper[top : top + _LINE] = line
    return width
