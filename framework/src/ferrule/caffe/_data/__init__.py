"""Data layers, which stand outside the graph and hand it a batch at a time."""

from ferrule.caffe._data.feeds import Feed
from ferrule.caffe._data.sources import Sources

__all__ = ["Feed", "Sources"]
