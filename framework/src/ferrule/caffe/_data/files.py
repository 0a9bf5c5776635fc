"""Text files that list other files, and the images that they list."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import IO

import numpy as np

import ferrule
from ferrule._extras import require
from ferrule.caffe._fillers import Values
from ferrule.caffe._paths import places
from ferrule.data._images import _FORMATS
from ferrule.nn import functional as F


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Without the blank ones. As in Caffe, a path's bytes reach the file system as they are."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\0" in content:
        raise ValueError(f"{path} is binary or UTF-16; it should be a list of files, in UTF-8")
    stripped = map(bytes.strip, content.splitlines())
    if lines := [(number, os.fsdecode(x)) for number, x in enumerate(stripped, 1) if x]:
        return lines
    raise ValueError(f"{path} lists no files")


def listed_image(name: str, listed_in: Path, mode: str) -> Values:
    """Never found by the last part of its name alone, which images of other classes share."""
    path = next((x for x in places(name, listed_in) if x.exists()), None)
    if path is None:
        raise FileNotFoundError(f"{listed_in} names {name!r}, which does not exist")
    return decode_image(path, mode, str(path))


def decode_image(file: Path | IO[bytes], mode: str | None, name: str) -> Values:
    """As OpenCV gives it to Caffe: blue, green, red, and upright if there is a `mode`."""
    pillow, ops = (require(f"PIL.{x}", "caffe", "Decoding images") for x in ("Image", "ImageOps"))
    try:
        with pillow.open(file, formats=_FORMATS) as stored:
            image = ops.exif_transpose(stored) if mode else stored
            if image.mode.startswith("I"):  # Converting would clip these 16 bits, not scale them.
                image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            mode = mode or ("L" if image.mode in ("1", "L") else "RGB")
            pixels = np.atleast_3d(image.convert(mode))
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(f"cannot read {name} as an image ({error})") from None
    return pixels.transpose(2, 0, 1)[::-1]


def resized(image: Values, height: int, width: int) -> Values:
    """Pillow would smooth as it shrinks, which OpenCV does not."""
    batch = ferrule.tensor(image[None].astype(np.float32))
    return F.interpolate(batch, (height, width), mode="bilinear")[0].round().numpy()
