import gzip
import struct

import numpy as np
import pytest

from ferrule.data import read_idx

SMALL = b"\0\0\x08\x02" + struct.pack(">2I", 2, 3) + bytes(range(6))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return read_idx(tmp_path / "file")

    return read


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_reads_plain_or_gzipped_whatever_the_name(read, pack):
    array = read(pack(SMALL))
    assert (array.tolist(), array.dtype) == ([[0, 1, 2], [3, 4, 5]], np.uint8)
    assert array.flags.writeable


@pytest.mark.parametrize(("code", "kind"), [(9, "b"), (11, "h"), (12, "i"), (13, "f"), (14, "d")])
def test_wider_types_come_in_native_byte_order(read, code, kind):
    array = read(struct.pack(f">4BI2{kind}", 0, 0, code, 1, 2, -3, 100))
    assert (array.tolist(), array.dtype) == ([-3, 100], np.dtype(kind))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an IDX file: it is empty"),
        (b"<!DOCTYPE html><title>404", "is not an IDX file: it starts with b'<!DOCTYPE html>"),
        (b"\0\0\x07\x01", "is not an IDX file"),
        (SMALL[:9], "is truncated within its header"),
        (SMALL[:-1], r"is truncated: shape \(2, 3\) takes 6 bytes, but it holds 5"),
        (SMALL + b"\n", "is too long"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "is truncated"),
        (gzip.compress(SMALL, mtime=0)[:-10], "is a damaged gzip file"),
        (gzip.compress(SMALL, mtime=0)[:-8] + bytes(8), "is a damaged gzip file"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"file {message}"):
        read(content)
