import base64
import csv
import gzip
import io
import json
import pickle
import sys
import tarfile

import av
import h5py
import lmdb
import nibabel
import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch
import zarr
from PIL import Image
from pyarrow import parquet
from torch.utils.data import DataLoader

from simloader.capture.meter import skipped
from simloader.errors import UnreadableDataError
from simloader.flags import READERS
from simloader.readers import contents, text_lines
from simloader.readers.choice import open_reader
from simloader.readers.decoders import collate
from simloader.readers.formats import FORMATS

IMAGE = (3, 224, 224)
CLIP = (16, 224, 224, 3)
NOISE = np.random.default_rng(0).bytes(2000)


def picture(kind="JPEG"):
    Image.new("RGB", (40, 30), "red").save(file := io.BytesIO(), kind)
    return file.getvalue()


def sound(kind="WAV", seconds=0.5):
    soundfile.write(file := io.BytesIO(), np.zeros(int(8000 * seconds)), 8000, format=kind)
    return file.getvalue()


def film(kind="mp4", frames=100):
    """Each frame is as bright as twice its number."""
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream("mpeg4", rate=25)
        stream.width, stream.height = 32, 32
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 2 * number, np.uint8), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def write_parquet(path, columns, **options):
    parquet.write_table(pa.table(columns), path, **options)


def write_arrow(path, columns, new=pa.ipc.new_stream, compression=None):
    table = pa.table(columns)
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=7)


def write_lmdb(path, values, **options):
    with lmdb.open(str(path), **options) as database, database.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"image-%03d" % number, value)
            transaction.put(b"label-%03d" % number, b"cat")
        transaction.put(b"__keys__", pickle.dumps(list(range(len(values)))))


def write_tar(path, suffix, values):
    with tarfile.open(path, "w") as archive:
        for number, value in enumerate(values):
            member = tarfile.TarInfo(f"{number}{suffix}")
            member.size = len(value)
            archive.addfile(member, io.BytesIO(value))


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["labels"] = np.zeros((len(values), 4))
        blobs = file.create_dataset("blobs", (len(values),), h5py.vlen_dtype(np.uint8))
        for number, value in enumerate(values):
            blobs[number] = np.frombuffer(value, np.uint8)


CONTAINERS = {
    "parquet": lambda folder, values: write_parquet(folder / "a.parquet", {"blob": values}),
    "parquet of structs": lambda folder, values: write_parquet(
        folder / "a.parquet", {"file": [{"bytes": value, "path": None} for value in values]}
    ),
    "arrow": lambda folder, values: write_arrow(folder / "a.arrow", {"blob": values}),
    "feather": lambda folder, values: write_arrow(folder / "a.feather", {"blob": values}, pa.ipc.new_file, "lz4"),
    "lmdb": write_lmdb,
    "lmdb in one file": lambda folder, values: write_lmdb(folder / "a.lmdb", values, subdir=False),
    "tar": lambda folder, values: write_tar(folder / "a.tar", ".data", values),
    "hdf5": lambda folder, values: write_hdf5(folder / "a.h5", values),
}


@pytest.fixture(autouse=True)
def fresh_process_state(monkeypatch):
    monkeypatch.setattr(skipped, "problems", [])
    monkeypatch.setattr(contents, "_importable", {})


def read(path, workers=0, reader="auto"):
    """The reader, and its samples."""
    opened = open_reader(path, reader, None, 5)
    loader = DataLoader(opened.dataset, batch_size=None, collate_fn=as_arrays, num_workers=workers)
    return opened, list(loader)


def as_arrays(sample):
    """Thousands of tensors from a worker would each take a file descriptor."""
    return [tensor.numpy() for tensor in sample]


def test_every_format_can_be_named():
    assert set(READERS) == {"auto", "raw", *FORMATS}


@pytest.mark.parametrize("container", CONTAINERS)
def test_images_in_a_container_are_counted_and_decoded_and_nothing_is_written(container, tmp_path):
    CONTAINERS[container](tmp_path, [picture(), picture("PNG"), picture("WEBP")] * 4)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    reader, samples = read(tmp_path)
    assert (reader.count_samples(), reader.opened.undecoded.kinds) == (12, ())
    assert [sample[0].shape for sample in samples] == [IMAGE] * 12
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("value", "kinds"), [(pickle.dumps([NOISE]), {"pickle"}), (NOISE, {"binary", ".data"})], ids=["pickled", "unknown"]
)
def test_values_that_no_codec_knows_are_not_decoded(container, value, kinds, tmp_path):
    CONTAINERS[container](tmp_path, [value, value + b"."] * 3)
    reader, samples = read(tmp_path)
    assert len(samples) == 6 and reader.opened.undecoded.kinds[0] in kinds


@pytest.mark.parametrize("container", ["parquet", "arrow", "lmdb", "tar"])
def test_a_bad_row_is_passed_over_and_nothing_but_bad_rows_is_an_error(container, tmp_path):
    for name, values in {"some": [picture(), picture()[:30], picture()], "all": [picture()[:30]] * 3}.items():
        (tmp_path / name).mkdir()
        CONTAINERS[container](tmp_path / name, values)
    assert len(read(tmp_path / "some")[1]) >= 2 and "samples that cannot be decoded" in skipped.problems[0]
    with pytest.raises(UnreadableDataError, match="--reader raw"):
        read(tmp_path / "all")


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.arrow", "data.mdb", "a.jsonl", "a.csv.gz", "a.mp4", "a.wav", "a.nii.gz"]
)
@pytest.mark.parametrize("content", [b"", NOISE], ids=["empty", "noise"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableDataError, match=name):
        read(tmp_path)


def test_workers_share_the_row_groups_of_parquet_files_without_overlap(tmp_path):
    for start in (0, 200):
        rows = np.arange(start, start + 200)
        write_parquet(tmp_path / f"{start}.parquet", {"tokens": [[row, 1, 2] for row in rows]}, row_group_size=50)
    reader, samples = read(tmp_path, workers=3)
    assert (reader.count_samples(), reader.shard_samples) == (400, 50)
    assert 400 * reader.opened.sample_bytes == pytest.approx(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert sorted(tokens[0] for (tokens,) in samples) == list(range(400))


def test_a_folder_of_save_to_disk_without_its_caches(tmp_path):
    datasets = pytest.importorskip("datasets")
    columns = {"image": [{"bytes": picture(), "path": "a.jpg"}] * 9, "label": range(9), "caption": ["a cat"] * 9}
    data = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    datasets.DatasetDict(train=data).save_to_disk(tmp_path, num_shards={"train": 2})
    write_arrow(tmp_path / "train" / "cache-1.arrow", {"indices": range(9)})
    reader, samples = read(tmp_path, workers=1)
    assert (reader.name, reader.count_samples(), reader.opened.undecoded.kinds) == ("arrow", 9, ())
    assert [(image.shape, label[0], bytes(text)) for image, label, text in samples] == [
        (IMAGE, number, b"a cat") for number in range(9)
    ]


@pytest.mark.parametrize("container", ["lmdb", "arrow"])
def test_open_handles_do_not_keep_workers_from_reading(container, tmp_path):
    CONTAINERS[container](tmp_path, [picture()] * 4)
    reader, _ = read(tmp_path)
    for dataset in (reader.dataset, pickle.loads(pickle.dumps(reader.dataset))):
        assert [images.shape for (images,) in DataLoader(dataset, 4, collate_fn=collate, num_workers=1)] == [
            (4, *IMAGE)
        ]


def json_lines(rows):
    return "".join(json.dumps({"id": number, "text": text}) + "\n" for number, text in rows)


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "text"), *rows])
    return text.getvalue()


TEXTS = [(number, 'say "é", then;' + "x" * (number % 50)) for number in range(1100)]


@pytest.mark.parametrize(
    ("name", "content", "shards"),
    [
        ("a.jsonl", json_lines(TEXTS).encode(), 4),
        ("a.jsonl", (json_lines(TEXTS).replace("\n", "\r\n") + "\r\n").encode("utf-8-sig"), 4),
        ("a.json.gz", gzip.compress(json_lines(TEXTS).encode()), 1),
        ("a.csv", table(TEXTS).encode(), 4),
        ("a.csv", table(TEXTS).partition("\n")[2].encode(), 4),
        ("a.CSV", table(TEXTS, ";").encode("cp1252"), 4),
        ("a.tsv", table(TEXTS, "\t").encode("utf-16"), 1),
        ("a.csv", table([(number, f"{text}\n7,more") for number, text in TEXTS]).encode(), 1),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_each_row_of_text_comes_once(name, content, shards, tmp_path):
    (tmp_path / name).write_bytes(content)
    reader, samples = read(tmp_path)
    assert (reader.count_samples(), reader.dataset.shards_per_file) == (1100, shards)
    assert sorted(numbers[0] for numbers, _ in samples) == list(range(1100))
    assert all(bytes(text).decode().startswith('say "é", then;') for _, text in samples)
    assert not reader.opened.undecoded.kinds and not skipped.problems


def test_the_lines_of_a_large_file_are_estimated(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "_COUNTED_BYTES", 200_000)
    (tmp_path / "a.jsonl").write_text(json_lines(TEXTS * 10))
    reader = open_reader(tmp_path, "auto", None, 5)
    assert reader.count_samples() == pytest.approx(11_000, rel=0.1) and "estimate" in reader.describe()


def test_an_image_in_base64_is_decoded(tmp_path):
    (tmp_path / "a.jsonl").write_text(json_lines([(0, base64.b64encode(picture()).decode())]))
    assert read(tmp_path)[1][0][0].shape == IMAGE


def test_rows_that_only_name_their_images_are_not_decoded(tmp_path):
    (tmp_path / "manifest.csv").write_text(table([(number, f"/photos/{number}.JPG") for number in range(5)]))
    (tmp_path / "pages.jsonl").write_text(json_lines([(0, "https://example.com.au"), *TEXTS[:5]]))
    assert read(tmp_path / "manifest.csv")[0].opened.undecoded.kinds == ("reference",)
    assert read(tmp_path / "pages.jsonl")[0].opened.undecoded.kinds == ()


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"1.jpg": 1000, "2.jpg": 1000, "labels.csv": 10_000, "captions.jsonl": 10_000}, "images"),
        ({"1.mp4": 9000, "1.jpg": 1000, "1.json": 100}, "video"),
        ({"1.tfrecord": 100_000, "1.jpg": 1000, "2.jpg": 1000}, "raw bytes"),
        ({"one-document.json": 1000}, "raw bytes"),
    ],
)
def test_labels_and_previews_are_not_taken_for_the_data(files, name, tmp_path):
    for file, size in files.items():
        (tmp_path / file).write_bytes(bytes(size))
    assert open_reader(tmp_path, "auto", None, 5).name == name


@pytest.mark.parametrize(("name", "kind"), [("a.mp4", "mp4"), ("a.MKV", "matroska"), ("a.avi", "avi")])
def test_a_video_gives_a_clip_of_every_fourth_frame(name, kind, tmp_path):
    (tmp_path / name).write_bytes(film(kind))
    reader, [[clip]] = read(tmp_path)
    assert (reader.name, clip.shape) == ("video", CLIP)
    assert np.diff(clip.mean((1, 2, 3))).mean() == pytest.approx(8, abs=1)


def test_a_short_video_gives_what_it_has(tmp_path):
    (tmp_path / "a.mp4").write_bytes(film(frames=6))
    assert len(read(tmp_path)[1][0][0]) == 2


def test_recordings_are_decoded_and_a_long_one_is_cut(tmp_path):
    for name, content in {"a.wav": sound(), "b.flac": sound("FLAC", 40), "c.ogg": sound("OGG")}.items():
        (tmp_path / name).write_bytes(content)
    reader, samples = read(tmp_path)
    assert (reader.name, [len(wave) for (wave,) in samples]) == ("audio", [4000, 30 * 8000, 4000])


def test_sound_in_a_video_container(tmp_path):
    with av.open(str(tmp_path / "a.m4a"), "w") as container:
        stream = container.add_stream("aac", rate=8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    assert read(tmp_path)[1][0][0].shape[1] >= 8000


def test_volumes_are_loaded_and_cropped(tmp_path):
    voxels = np.full((100, 20, 10), 7, np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "a.nii.gz")
    nibabel.save(nibabel.Nifti2Image(voxels, np.eye(4)), tmp_path / "b.nii")
    reader, samples = read(tmp_path)
    assert (reader.name, [(patch.shape, patch.mean()) for (patch,) in samples]) == ("nifti", [((96, 20, 10), 7)] * 2)


def test_video_and_audio_inside_shards_are_decoded(tmp_path):
    write_tar(tmp_path / "a.tar", ".mp4", [film()])
    write_parquet(tmp_path / "a.parquet", {"audio": [{"bytes": sound("FLAC"), "path": "a.flac"}]})
    assert [read(tmp_path / name)[1][0][0].shape for name in ("a.tar", "a.parquet")] == [CLIP, (4000,)]


@pytest.mark.parametrize(
    ("package", "write"),
    [
        ("av", lambda folder: (folder / "a.mp4").write_bytes(film())),
        ("av", lambda folder: write_tar(folder / "a.tar", ".mp4", [film()])),
        ("soundfile", lambda folder: (folder / "a.wav").write_bytes(sound())),
        ("soundfile", lambda folder: write_parquet(folder / "a.parquet", {"audio": [sound()]})),
        ("nibabel", lambda folder: (folder / "a.nii.gz").write_bytes(NOISE)),
        ("pyarrow", lambda folder: write_parquet(folder / "a.parquet", {"number": [1]})),
        ("lmdb", lambda folder: write_lmdb(folder, [picture()])),
        ("h5py", lambda folder: write_hdf5(folder / "a.h5", [picture()])),
        ("zarr", lambda folder: zarr.create_array(folder / "store", shape=(4,), dtype="i4").__setitem__(..., 1)),
    ],
)
def test_without_its_package_a_format_is_read_as_bytes(package, write, tmp_path, monkeypatch):
    write(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    reader, [[content]] = read(tmp_path)
    assert reader.opened.undecoded.kinds and reader.opened.undecoded.missing_packages == (package,)
    assert content.dtype == np.uint8 and "stands in" not in reader.describe()


def test_large_unknown_files_are_read_in_blocks(tmp_path):
    for name in ("a.rec", "b.rec"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(20 * 2**20 + 5)
    reader = open_reader(tmp_path, "auto", None, 5)
    assert (reader.count_samples(), reader.opened.undecoded.kinds) == (42, (".rec",))
    assert [len(reader.dataset[index][0]) for index in (0, 20, 21)] == [2**20, 5, 2**20]


def test_torch_files_that_are_plain_pickles_are_not_decoded(tmp_path):
    torch.save(torch.zeros(4), tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    assert read(tmp_path)[0].opened.undecoded.kinds == ("pickle",)
