import io
import os
import tarfile

import h5py
import numpy as np
import pytest
import torch
import zarr
from PIL import Image
from torch.utils.data import DataLoader

from simloader import InputError
from simloader.capture.meter import skipped
from simloader.errors import UnreadableDataError
from simloader.readers.choice import open_reader
from simloader.readers.decoders import collate, decode_image
from simloader.readers.listing import Listing

ROWS = np.arange(60, dtype=np.float32).reshape(10, 6)


def write_image(path, mode="RGB", kind="JPEG"):
    if isinstance(path, os.PathLike):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, (40, 30)).save(path, kind)


def read_all(path, reader="auto", prefix_bytes=None, workers=0):
    opened = open_reader(path, reader, prefix_bytes, 5)
    return opened, list(DataLoader(opened.dataset, batch_size=1000, collate_fn=collate, num_workers=workers))


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_a_nested_mixed_folder_with_strays(tmp_path):
    write_image(tmp_path / "a" / "b" / "one.JPG")
    write_image(tmp_path / "license_plates" / "license_7.Png", "P", "PNG")
    np.save(tmp_path / "a" / "three.npy", ROWS)
    (tmp_path / ".cache").mkdir()
    for stray in ("README.md", "LICENSE", ".DS_Store", "a/._one.JPG", "a/labels.csv", ".cache/x.jpg", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "broken.jpg").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.jpg")
    reader, [[batch]] = read_all(tmp_path)
    assert (reader.name, reader.count_samples()) == ("images and arrays", 3)
    assert batch.numel() == 2 * 3 * 224 * 224 + ROWS.size
    assert "stands in for your own transforms" in reader.describe()


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["labels"], file["group/rows"] = np.arange(10), ROWS


def write_zarr_group(path):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group["labels"], group["rows"] = np.arange(10), ROWS


@pytest.mark.parametrize(
    ("name", "write", "reader"),
    [
        ("rows.npy", lambda path: np.save(path, np.asfortranarray(ROWS.astype(">f4"))), "npy rows"),
        ("rows.npz", lambda path: np.savez_compressed(path, rows=ROWS), "npz-shards"),
        ("rows.pt", lambda path: torch.save({"rows": torch.tensor(ROWS)}, path), "pt rows"),
        ("rows.H5", write_hdf5, "hdf5"),
        ("store", lambda path: zarr.create_array(path, data=ROWS, chunks=(4, 6)), "zarr"),
        ("group.zarr", write_zarr_group, "zarr"),
    ],
)
def test_one_file_is_read_row_by_row_and_left_untouched(name, write, reader, tmp_path):
    write(tmp_path / name)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    opened, [[batch]] = read_all(tmp_path / name, workers=1)
    assert (opened.name, opened.count_samples()) == (reader, 10)
    np.testing.assert_array_equal(batch.view(torch.float32), ROWS)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_workers_share_shards_without_overlap(tmp_path):
    for number in range(5):
        np.savez(tmp_path / f"{number}.npz", rows=ROWS + 100 * number, labels=np.arange(10))
    reader, batches = read_all(tmp_path, workers=2)
    assert (reader.count_samples(), reader.shard_samples) == (50, 10)
    assert len(torch.cat([rows[:, 0] for rows, _ in batches]).unique()) == sum(len(rows) for rows, _ in batches) == 50


def test_npz_files_whose_arrays_share_no_axis_are_samples(tmp_path):
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", image=np.zeros((3, 8, 8)), label=number)
    _, [[images, labels]] = read_all(tmp_path)
    assert (images.shape, labels.tolist()) == ((3, 3, 8, 8), [0, 1, 2])


@pytest.mark.parametrize(("name", "mode"), [("shard.tar", "w"), ("shard.TAR.GZ", "w:gz")])
def test_tar_members_of_one_key_make_one_sample(name, mode, tmp_path):
    write_image(picture := io.BytesIO())
    with tarfile.open(tmp_path / name, mode) as archive:
        for key in range(4):
            for suffix, content in (("jpg", picture.getvalue()), ("cls", b"7")):
                member = tarfile.TarInfo(f"./{key}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    reader, [[images, labels]] = read_all(tmp_path)
    assert (reader.count_samples(), images.shape, labels.flatten().tolist()) == (4, (4, 3, 224, 224), [ord("7")] * 4)


def test_raw_bytes_whole_or_a_prefix(tmp_path):
    for number in range(3):
        (tmp_path / f"blob{number}").write_bytes(bytes([number]) * 100)
    assert read_all(tmp_path)[1][0][0].shape == (3, 100)
    assert read_all(tmp_path, prefix_bytes=8)[1][0][0].tolist() == [[0] * 8, [1] * 8, [2] * 8]
    assert read_all(tmp_path / "blob1", prefix_bytes=10)[1][0][0].shape == (10, 10)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pt"])
@pytest.mark.parametrize("is_folder", [True, False])
def test_nothing_is_ever_unpickled(name, is_folder, tmp_path):
    folder, trap = tmp_path / "data", Trap(tmp_path / "sprung")
    folder.mkdir()
    objects = np.array([trap] * 6, dtype=object)
    {"x.npy": np.save, "x.npz": np.savez, "x.pt": lambda path, _: torch.save(trap, path)}[name](folder / name, objects)
    with pytest.raises(UnreadableDataError, match="pickled"):
        read_all(folder if is_folder else folder / name)
    skipped.problems.clear()
    assert not trap.marker.exists()


def test_a_corrupt_file_is_passed_over_and_reported(tmp_path):
    write_image(tmp_path / "good.jpg")
    (tmp_path / "bad.jpg").write_bytes(b"\xff\xd8 cut off")
    skipped.problems.clear()
    assert len(read_all(tmp_path)[1][0][0]) == 2
    assert "bad.jpg cannot be read" in skipped.problems.pop()


def test_a_folder_without_data_is_refused(tmp_path):
    (tmp_path / "README.txt").write_text("soon")
    with pytest.raises(InputError, match="holds no data files"):
        open_reader(tmp_path, "auto", None, 5)


def test_a_listing_cut_short_estimates_the_rest_and_can_go_on(tmp_path):
    for number in range(200):
        (folder := tmp_path / str(number % 20)).mkdir(exist_ok=True)
        (folder / f"{number}.bin").touch()
    listing = Listing(tmp_path)
    listing.proceed(0)
    assert (listing.is_complete, len(listing.paths[".bin"]), listing.unlisted_factor) == (False, 10, 20)
    listing.proceed(60)
    assert (listing.is_complete, len(listing.paths[".bin"]), listing.unlisted_factor) == (True, 200, 1)


def test_an_image_becomes_channels_of_floats_up_to_one():
    Image.new("RGB", (40, 30), (255, 0, 51)).save(file := io.BytesIO(), "PNG")
    (pixels,) = decode_image(file)
    assert (pixels.shape, pixels.dtype, pixels.is_contiguous()) == ((3, 224, 224), torch.float32, True)
    assert pixels.mean((1, 2)).tolist() == pytest.approx([1, 0, 0.2], abs=1e-5)
