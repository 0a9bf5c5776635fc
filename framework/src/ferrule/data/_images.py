"""Image files, with a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ferrule._core.tensor import Tensor
from ferrule._extras import require
from ferrule._ops.creation import tensor
from ferrule.data._datasets import Dataset

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# Pillow goes by a file's content, and has readers for more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "images", "ImageFolder")


def _entries(folder: Path) -> list[Path]:
    """In order, and without what file managers, archivers and notebooks leave behind."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link that leads round in a circle
        return
    for path in _entries(folder):
        if path.is_dir():
            yield from _image_files(path, above | {real})
        elif path.suffix.lower() in _SUFFIXES:
            yield path


def _read_image(path: Path) -> Tensor:
    image_module = _pillow("Image")
    try:
        with image_module.open(path, formats=_FORMATS) as stored:
            image = _pillow("ImageOps").exif_transpose(stored)
            if image.mode.startswith("I"):  # Converting would clip these 16 bits, not scale them.
                image = image_module.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            pixels = np.asarray(
                (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
            )
    except (OSError, ValueError, SyntaxError, image_module.DecompressionBombError) as error:
        raise ValueError(f"ImageFolder: cannot read {path} as an image ({error})") from None
    return tensor(np.ascontiguousarray(pixels.transpose(2, 0, 1)))


class ImageFolder(Dataset[tuple[Tensor, int]]):
    """`root/CLASS/**/IMAGE`. Classes are numbered in the order of their names. Needs Pillow.

    A sample is an upright uint8 RGB image of shape (3, height, width), passed through `transform`,
    and its class's number.
    """

    def __init__(
        self, root: str | os.PathLike[str], transform: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        _pillow("Image")
        folders = [path for path in _entries(Path(root).expanduser()) if path.is_dir()]
        if not folders:
            raise FileNotFoundError(f"ImageFolder: {root} must hold a folder for each class")
        self.transform = transform
        self.classes = [folder.name for folder in folders]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        self.samples: list[tuple[Path, int]] = []
        for number, folder in enumerate(folders):
            if not (files := list(_image_files(folder))):
                raise FileNotFoundError(
                    f"ImageFolder: {folder} holds no {', '.join(_SUFFIXES)} file"
                )
            self.samples += [(file, number) for file in files]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.samples[index]
        image = _read_image(path)
        return image if self.transform is None else self.transform(image), label
