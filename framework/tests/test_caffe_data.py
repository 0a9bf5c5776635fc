"""Data layers."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from caffe_support import (
    batches,
    data,
    in_scratch_folder,  # noqa: F401
    layer,
    new,
    write,
    write_hdf5,
    write_idx,
    write_lmdb,
    write_mean,
    write_records,
)

import ferrule
from ferrule import caffe

IMAGES = np.arange(5 * 20, dtype=np.uint8).reshape(5, 1, 4, 5)


def test_records_come_in_order_and_start_again():
    write_lmdb("db", IMAGES, range(5))
    images, labels = batches(data(batch=3), 4)
    assert labels.tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    np.testing.assert_array_equal(images, IMAGES[labels.astype(int)])


@pytest.mark.parametrize(("phase", "corners"), [("TEST", [(0, 1)]), ("TRAIN", np.ndindex(2, 3))])
def test_crops_take_the_mean_under_them_and_are_then_mirrored(phase, corners):
    write_lmdb("db", IMAGES[:1], [0])
    write_mean("mean", mean := IMAGES[0] ** 2.0 / 4)
    ferrule.manual_seed(0)
    transform = 'transform_param { crop_size: 3 mirror: true mean_file: "mean" scale: 2 }'
    images, _ = batches(data(batch=200, more=transform), phase=phase)
    crops = [2 * (IMAGES[0] - mean)[:, y : y + 3, x : x + 3] for y, x in corners]
    expected = {tuple(side.flat) for crop in crops for side in (crop, crop[..., ::-1])}
    assert {tuple(image.flat) for image in images} == expected


def test_the_oldest_files_transform_in_data_param():
    write_lmdb("db", IMAGES, range(5))
    text = data(batch=5, tops="data").replace("backend", "scale: 0.5 backend")
    np.testing.assert_array_equal(batches(text)[0], IMAGES / 2)


@pytest.mark.parametrize(
    ("source", "phase", "label"),
    [
        ("db", "TRAIN", 1),
        ("db", "TEST", 2),
        ("a/mnist_train_lmdb", "TEST", 1),
        ("train/ilsvrc12_val_lmdb", "TRAIN", 2),
        ("elsewhere/own_lmdb", "TEST", 3),
    ],
)
def test_a_folder_stands_in_for_the_source(source, phase, label):
    write_idx("folder", "train", IMAGES[:, 0], np.full(5, 1))
    write_idx("folder", "t10k", IMAGES[:, 0] + 1, np.full(5, 2))
    write_lmdb("folder/own_lmdb", IMAGES, [3] * 5)
    assert batches(data(source), phase=phase, data="folder")[1].tolist() == [label] * 4


def test_a_siamese_source_is_pairs_of_the_folders_images():
    write_idx("folder", "t10k", IMAGES[:, 0], np.arange(5) % 2)
    pairs, similar = batches(data("mnist_siamese_test_leveldb", 5), data="folder")
    chosen = (pairs[:, :, 0, 0] // 20).astype(int)
    np.testing.assert_array_equal(pairs, IMAGES[chosen, 0])
    assert similar.tolist() == [a % 2 == b % 2 for a, b in chosen]
    assert set(similar) == {0, 1}


def test_batches_may_differ_in_size():
    write_lmdb("db", [IMAGES[0], IMAGES[0, :, 1:]], [0, 0])
    net = caffe.load(write("net.prototxt", data(batch=1)))
    assert [net.next_batch()[0].shape for _ in range(2)] == [(1, 1, 4, 5), (1, 1, 3, 5)]


def test_a_layers_own_phase_decides_its_crops():
    write_lmdb("db", IMAGES[:1], [0])
    text = data(batch=30, more="phase: TEST transform_param { crop_size: 2 }")
    assert (batches(text, phase="TRAIN")[0] == IMAGES[0, :, 1:3, 1:3]).all()


def test_a_missing_mean_is_that_of_the_training_set():
    write_idx("folder", "train", IMAGES[:, 0], np.zeros(5))
    write_idx("folder", "t10k", IMAGES[:, 0] + 1, np.zeros(5))
    text = data(batch=5, more='transform_param { mean_file: "mean" }')
    np.testing.assert_array_equal(batches(text, data="folder")[0], IMAGES + 1.0 - IMAGES[2])


def test_encoded_images_and_listed_files_are_blue_green_red():
    pillow = pytest.importorskip("PIL.Image")
    content = io.BytesIO()
    pillow.new("RGB", (4, 2), (10, 20, 30)).save(content, "PNG")
    write_records("db", [new("Datum", data=content.getvalue(), encoded=True).SerializeToString()])
    images, _ = batches(data(batch=1))
    assert (images.shape, images[0, :, 0, 0].tolist()) == ((1, 3, 2, 4), [30, 20, 10])

    Path("a b.png").write_bytes(content.getvalue())
    write("list", "\ufeff" + "".join(f"a b.png {label} \r\n\n" for label in range(8)))
    options = 'source: "list" batch_size: 8 shuffle: true new_height: 3 new_width: 3'
    text = layer("ImageData", f"image_data_param {{ {options} }}", "", "data label")
    ferrule.manual_seed(0)
    images, labels = batches(text, 2)
    assert (images.shape, images[0, :, 0, 0].tolist()) == ((16, 3, 3, 3), [30, 20, 10])
    assert sorted(labels[:8]) == sorted(labels[8:]) == list(range(8))
    assert labels[:8].tolist() != labels[8:].tolist()
    write("list", "a.png 1\nb.png\n")
    with pytest.raises(ValueError, match="list, line 2: expected a path and then a label"):
        batches(text)


LISTED = layer("ImageData", 'image_data_param { source: "lists/train" }', "", "data label")


def test_listed_images_are_upright_and_of_eight_bits():
    pillow = pytest.importorskip("PIL.Image")
    turned = pillow.Exif()
    turned[0x0112] = 6
    pillow.fromarray(IMAGES[0, 0]).save("turned.png", exif=turned)
    pillow.fromarray(IMAGES[0, 0].astype(np.uint16) * 256 + 255).save("deep.png")
    Path("lists").mkdir()
    for name, expected in ("turned", np.rot90(IMAGES[0, 0], -1)), ("deep", IMAGES[0, 0]):
        write("lists/train", f"{name}.png 0")
        np.testing.assert_array_equal(batches(LISTED)[0], [[expected] * 3])


def test_listed_images_are_found_from_above_the_list_but_never_by_name_alone(monkeypatch):
    pillow = pytest.importorskip("PIL.Image")
    Path("lists").mkdir()
    pillow.new("L", (1, 1), 7).save("lists/1.png")
    write("lists/train", "lists/1.png 0\ndogs/1.png 1")
    path = write("net.prototxt", LISTED).absolute()
    monkeypatch.chdir("lists")
    net = caffe.load(path)
    assert net.next_batch()[0].flatten().tolist() == [7] * 3
    with pytest.raises(FileNotFoundError, match=r"names 'dogs/1\.png', which does not exist"):
        net.next_batch()


def test_a_file_that_is_found_by_name_alone_is_pointed_out(caplog):
    write_lmdb("db", IMAGES, range(5))
    batches(data("elsewhere/db"))
    assert "There is no elsewhere/db, so db stands in" in caplog.text


def tables(options="", more=""):
    write("list", "\ufeffa b.h5\r\n\r\nc.h5")
    options = f'hdf5_data_param {{ source: "list" batch_size: 4 {options} }} {more}'
    return layer("HDF5Data", options, "", "x label more")


def write_table(path, rows, **changes):
    columns = {"x": IMAGES[rows], "label": np.array(rows), "more": np.ones((len(rows), 2))}
    write_hdf5(path, **columns | changes)


def test_rows_of_hdf5_run_on_from_file_to_file():
    write_table("a b.h5", [0, 1, 2])
    write_table("c.h5", [3, 4])
    x, labels, more = batches(tables(), 3)
    assert labels.tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1]
    np.testing.assert_array_equal(x, IMAGES[labels.astype(int)])
    assert (x.dtype, more.shape) == (np.float32, (12, 2))

    ferrule.manual_seed(0)
    x, labels, _ = batches(tables("shuffle: true"), 25)
    np.testing.assert_array_equal(x, IMAGES[labels.astype(int)])
    epochs = labels.reshape(20, 5)
    assert (np.sort(epochs) == range(5)).all()
    assert {tuple(epoch > 2) for epoch in epochs} == {(0, 0, 0, 1, 1), (1, 1, 0, 0, 0)}
    assert len(set(map(tuple, epochs))) > 8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, r"list names 'c\.h5', which does not exist"),
        (lambda: write("c.h5", "text"), r"cannot read c\.h5 as Caffe's HDF5"),
        (lambda: write_hdf5("c.h5", X=[1]), r"no numbers called 'x'; it has \['X'\]"),
        (lambda: write_table("c.h5", [0], label=["cat"]), "no numbers called 'label'"),
        (lambda: write_table("c.h5", [0], label=[1, 2]), "need as many rows each"),
        (lambda: write_table("c.h5", []), "need as many rows each"),
        (lambda: write_table("c.h5", [0], more=[[1]]), r"c\.h5 has rows of .* but a b\.h5 of"),
    ],
)
def test_a_bad_hdf5_file_is_refused_before_training(make, message):
    write_table("a b.h5", [0])
    make()
    with pytest.raises((OSError, ValueError), match=message):
        caffe.load(write("net.prototxt", tables()))


WINDOWS = "# 0\nimage.png\n3\n30\n40\n3\n7 0.9 1 2 30 8\n5 0.1 25 15 38 29\n6 0.4 0 0 9 9\n"


def windows(options="", transform="", listing=WINDOWS, batch=2):
    """Blue is three times the column, and green five times the row."""
    rows, columns = np.indices((30, 40), np.uint8)
    pixels = np.dstack([np.full_like(rows, 200), 5 * rows, 3 * columns])
    pytest.importorskip("PIL.Image").fromarray(pixels).save("image.png")
    write("windows", listing)
    options += f' source: "windows" batch_size: {batch} fg_fraction: 0.5 bg_threshold: 0.3'
    blocks = f"window_data_param {{ {options} }} transform_param {{ crop_size: 6 {transform} }}"
    return batches(layer("WindowData", blocks, "", "data label"))


# Caffe 1.0.0 gave these: for each window, the middle row of blue and the middle column of green.
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "",
            [
                [[67, 74, 81, 88, 95, 102], [69, 81, 94, 106, 119, 131]],
                [[-1, 14, 29, 44, 59, 74], [0, 6, 12, 18, 24, 29]],
            ],
        ),
        (
            "context_pad: 1",
            [
                [[60, 71, 81, 92, 103, 0], [52, 71, 90, 109, 128, 0]],
                [[0, 1, 25, 49, 73, 97], [-7, 3, 13, 23, 33, 43]],
            ],
        ),
        (
            'crop_mode: "square"',
            [
                [[67, 75, 82, 90, 97, 105], [69, 81, 94, 106, 119, 131]],
                [[-1, 15, 30, 46, 61, 77], [0, 0, 1, 29, 56, 84]],
            ],
        ),
    ],
)
def test_windows_are_cut_as_caffe_cuts_them(options, expected):
    images, labels = windows(options, "mean_value: 10")
    assert labels.tolist() == [0, 7]
    got = [[image[0, 3], image[1, :, 3]] for image in images]
    np.testing.assert_allclose(got, expected, atol=1.5)  # OpenCV may round the other way.


def test_windows_are_mirrored_with_their_padding():
    ferrule.manual_seed(0)
    plain = windows("context_pad: 1")[0]
    mirrored = windows("context_pad: 1", "mirror: true", batch=20)[0]
    expected = {tuple(side.flat) for image in plain for side in (image, image[..., ::-1])}
    assert {tuple(image.flat) for image in mirrored} == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# 0\n", "", "line 1: expected # and"),
        ("30\n40", "30\nwide", "line 5: expected an image's path, then"),
        (" 30 8", " 30", "line 7: expected class overlap x1"),
        ("40\n3", "40\n4", "at its end: expected class overlap x1"),
        ("0.9", "0.2", "no foreground windows"),
        ("1 2 30 8", "50 2 60 8", "holds nothing of image.png"),
    ],
)
def test_a_bad_window_file_is_refused_with_its_line(old, new, message):
    with pytest.raises(ValueError, match=message):
        windows(listing=WINDOWS.replace(old, new))


@pytest.mark.parametrize(
    "shapes", ["shape { dim: [2, 1, 1, 1] }", "num: 2 channels: 1 height: 1 width: [1, 1]"]
)
def test_dummy_data(shapes):
    options = f"dummy_data_param {{ {shapes} data_filler {{ value: 3 }} data_filler {{}} }}"
    a, b = batches(layer("DummyData", options, "", "a b"))
    assert (a.tolist(), b.tolist()) == ([[[[3]]]] * 2, [[[[0]]]] * 2)


def cut_short():
    write_lmdb("db", np.zeros((9, 1, 90, 90), np.uint8), range(9))
    os.truncate("db/data.mdb", Path("db/data.mdb").stat().st_size // 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "names 'db', which does not exist; make it, or pass --data"),
        (lambda: write("db", "text" * 4000), "not an LMDB"),
        (lambda: (Path("db").mkdir(), write("db/CURRENT", "")), "is a LevelDB"),
        (lambda: write_records("db", []), "holds no records"),
        (lambda: write_records("db", [b"\xff\xff"]), "record 0 of db is not one of Caffe's"),
        (lambda: write_records("db", [b""]), "record 0 of db has 0 values"),
        (lambda: write_lmdb("db", [IMAGES[0], IMAGES[0, :, 1:]], [0, 0]), "but the first has"),
        (cut_short, "cut short"),
    ],
)
def test_a_bad_database_is_refused_with_its_cause(make, message):
    make()
    with pytest.raises((OSError, ValueError), match=message):
        batches(data())
