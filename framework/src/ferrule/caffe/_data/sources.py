"""Choosing where a data layer reads from: its own source, a folder that stands in, or nowhere."""

from __future__ import annotations

import logging
import re
from pathlib import Path

import numpy as np

from ferrule._layout import Shape
from ferrule.caffe._data.feeds import Feed, ImageFeed, declared
from ferrule.caffe._data.records import Arrays, Database, ImageList, Pairs, Records
from ferrule.caffe._data.tables import TableFeed
from ferrule.caffe._data.windows import WindowFeed
from ferrule.caffe._definition import source_options
from ferrule.caffe._fillers import Values
from ferrule.caffe._paths import find, locate
from ferrule.caffe._schema import Message
from ferrule.caffe._weights import read_mean

log = logging.getLogger("ferrule.caffe")


class Sources:
    """Opens data layers. `folder` stands in for the databases that they name.

    If they are `optional`, a layer whose source is missing gives only the shapes of its tops.
    """

    def __init__(self, folder: Path | None = None, *, optional: bool = False) -> None:
        if folder is not None and not folder.exists():
            raise FileNotFoundError(f"there is no folder {folder} to read data from")
        self._folder, self._optional = folder, optional
        self._arrays: dict[bool, Arrays] = {}
        self._own_mean: Values | None = None

    def open(self, spec: Message, path: Path, training: bool, given: list[Shape]) -> Feed:
        """Takes the shapes that it needs off the front of `given`, while there are any."""
        if spec.bottom or not spec.top:
            raise ValueError("a data layer has tops, and no bottom")
        if spec.type in ("Input", "DummyData"):
            return declared(spec, given)
        if len(spec.top) > 2 and spec.type != "HDF5Data":
            raise ValueError("it has one top for the data, and may have another for the labels")
        if shapes := self._stand_in_shapes(spec, path, given):
            labels = [shapes[0][:1]] * (len(spec.top) - len(shapes))
            return Feed([*shapes, *labels])
        if spec.type == "HDF5Data":
            return TableFeed(spec, self._source(spec, path))
        if spec.type == "WindowData":
            return WindowFeed(spec, self._source(spec, path), self._mean(spec, path))
        records = self._records(spec, path, training)
        return ImageFeed(spec, records, self._mean(spec, path, records), training)

    def _stand_in_shapes(self, spec: Message, path: Path, given: list[Shape]) -> list[Shape]:
        """For the first tops of a layer that will read nothing."""
        if given:
            count = len(spec.top) if spec.type == "HDF5Data" else 1
            return [given.pop(0) for _ in range(count) if given]
        p = source_options(spec)
        if spec.type == "MemoryData":
            return [(p.batch_size, p.channels, p.height, p.width)]
        if not self._optional or self._folder or locate(p.source, path):
            return []
        return [(p.batch_size, *_image_shape(spec, path))]

    def _namesake(self, name: str) -> Path | None:
        if self._folder is None or not Path(name).name:
            return None
        return path if (path := self._folder / Path(name).name).exists() else None

    def _source(self, spec: Message, path: Path, hint: str = "") -> Path:
        name = source_options(spec).source
        if not name:
            raise ValueError(f"{source_options(spec).DESCRIPTOR.name} needs a source")
        if self._folder is None:
            return find(name, path, hint)
        if (source := self._namesake(name)) is None:
            raise FileNotFoundError(f"{self._folder} holds no {Path(name).name}")
        return source

    def _records(self, spec: Message, path: Path, training: bool) -> Records:
        p, transform = source_options(spec), spec.transform_param
        if self._folder and not self._namesake(p.source):
            return self._stand_in(p.source, training)
        source = self._source(spec, path, "; make it, or pass --data DIR with IDX or CIFAR files")
        if spec.type == "ImageData":
            return ImageList(source, p)
        colour = transform.force_color or p.force_encoded_color
        return Database(source, "RGB" if colour else "L" if transform.force_gray else None)

    def _stand_in(self, source: str, training: bool) -> Records:
        """Only the source's name says that a test net reads the training set, or pairs."""
        words = set(re.findall("[a-z]+", Path(source).name.lower()))
        is_train = "train" in words
        arrays = self._split(is_train if is_train != bool(words & {"test", "val"}) else training)
        return Pairs(arrays) if "siamese" in words else arrays

    def _split(self, train: bool) -> Arrays:
        assert self._folder is not None
        if train not in self._arrays:
            self._arrays[train] = Arrays(self._folder, train)
        return self._arrays[train]

    def _mean(self, spec: Message, path: Path, records: Records | None = None) -> Values:
        name, values = spec.transform_param.mean_file, spec.transform_param.mean_value
        if name and values:
            raise ValueError("give either mean_file or mean_value, not both")
        if not name:
            return np.array(values or [0], np.float32).reshape(-1, 1, 1)
        if beside := self._namesake(name):
            return read_mean(beside)
        if locate(name, path) or not isinstance(records, Arrays):
            return read_mean(find(name, path))
        if self._own_mean is None:
            log.warning("There is no %s, so the mean is that of the training images", name)
            self._own_mean = np.asarray(self._split(True).images.mean(0), np.float32)
        return self._own_mean


def _image_shape(spec: Message, path: Path) -> Shape:
    """As far as the layer's settings and its mean file give it."""
    p, transform = source_options(spec), spec.transform_param
    mean = locate(transform.mean_file, path)
    channels, height, width = read_mean(mean).shape if mean else (3, 0, 0)
    if spec.type == "ImageData":
        channels, height, width = (
            3 if p.is_color else 1,
            p.new_height or height,
            p.new_width or width,
        )
    elif transform.force_gray:
        channels = 1
    if not transform.crop_size and not height:
        raise ValueError(
            f"{p.source!r} does not exist, and nothing else gives the size of its data; "
            f"pass one, as in --input-shape {p.batch_size},1,28,28, or pass --data DIR"
        )
    return channels, transform.crop_size or height, transform.crop_size or width
