import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jepagym.benchmarks.datasets.image_sets import file_set, stream
from jepagym.benchmarks.datasets.images import open_image, to_rgb
from jepagym.benchmarks.tracks.pretraining.data import Data, open_splits
from jepagym.benchmarks.tracks.pretraining.track import CIFAR10, CIFAR100, IMAGENET, TINY_IMAGENET
from jepagym.core.errors import InputError
from tests.conftest import shared

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
IMAGES[0] = 0
IMAGES[0, 3, 5] = (255, 0, 0)
LABELS = np.arange(24) % 4


def write_cifar(folder, classes, form):
    folder.mkdir(parents=True)
    rows = {f"data_batch_{n + 1}": slice(4 * n, 4 * n + 4) for n in range(5)} | {"test_batch": slice(20, 24)}
    for name, part in (rows if classes == 10 else {"train": slice(20), "test": slice(20, 24)}).items():
        planes, labels = (
            np.stack([IMAGES[part, ..., channel] for channel in range(3)], axis=1).reshape(-1, 3072),
            LABELS[part],
        )
        if form == "binary":
            coarse = [np.full(len(labels), 9)] * (classes == 100)
            (folder / f"{name}.bin").write_bytes(np.column_stack([*coarse, labels, planes]).astype(np.uint8).tobytes())
        else:
            batch = {b"data": planes, b"labels" if classes == 10 else b"fine_labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=form))
    return folder


@pytest.mark.parametrize("form", ["binary", 2, 4, 5])
@pytest.mark.parametrize("track", [CIFAR10, CIFAR100], ids=["10", "100"])
def test_every_form_of_cifar_gives_the_same_arrays(tmp_path, track, form):
    folder = write_cifar(
        tmp_path / "root" / ("cifar-10-batches-py" if track is CIFAR10 else "cifar-100-python"),
        track.cifar_classes,
        form,
    )
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    np.savez(tmp_path / "train.npz", images=IMAGES[:20], labels=LABELS[:20])
    np.savez(tmp_path / "test.npz", images=IMAGES[20:], labels=LABELS[20:, None].astype(np.uint8))
    found = [open_splits(track, path) for path in (tmp_path, folder, folder.parent, tmp_path / "cifar.tar.gz")]
    for splits in found:
        assert np.array_equal(np.concatenate([splits.train.items, splits.test.items]), IMAGES)
        assert np.array_equal(np.concatenate([splits.train.labels, splits.test.labels]), LABELS)
        assert np.argwhere(splits.train.items[0]).tolist() == [[3, 5, 0]]
    assert len({Data.of(splits, "test").fingerprint for splits in found}) == 1


def test_a_batch_as_python_2_wrote_it(tmp_path):
    def text(value):
        return b"T" + len(value).to_bytes(4, "little") + value

    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x04M\x00\x0c\x86"
    array += b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
    array += text(IMAGES[20:].transpose(0, 3, 1, 2).tobytes()) + b"tb"
    content = b"\x80\x02}(" + text(b"data") + array + text(b"labels") + b"](K\x00K\x01K\x02K\x03eu."
    (write_cifar(tmp_path / "data", 10, 2) / "test_batch").write_bytes(content)
    assert np.array_equal(open_splits(CIFAR10, tmp_path / "data").test.items, IMAGES[20:])


def test_a_python_batch_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (write_cifar(tmp_path / "data", 10, 2) / "test_batch").write_bytes(pickle.dumps({b"data": Trap()}))
    with pytest.raises(InputError, match=r"test_batch.*never run"):
        open_splits(CIFAR10, tmp_path / "data")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("form", ["binary", 2])
def test_a_truncated_or_missing_batch_is_named(tmp_path, form):
    path = next(write_cifar(tmp_path / "data", 10, form).glob("data_batch_3*"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="data_batch_3"):
        open_splits(CIFAR10, tmp_path / "data")
    path.unlink()
    with pytest.raises(InputError, match="lacks the batch data_batch_3"):
        open_splits(CIFAR10, tmp_path / "data")


def picture():
    """Dark on top and light below."""
    return Image.fromarray(np.repeat([40, 200], 8).astype(np.uint8)[:, None].repeat(24, axis=1))


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture().rotate(90, expand=True).save(path, "jpeg", exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        *(lambda path, mode=mode: picture().convert(mode).save(path, "jpeg") for mode in ("L", "RGB", "CMYK")),
        *(lambda path, mode=mode: picture().convert(mode).save(path, "png") for mode in ("P", "LA", "RGBA")),
        lambda path: picture().save(path, "gif"),
        lambda path: Image.fromarray(np.asarray(picture()).astype(np.uint16) * 257).save(path, "png"),
        lambda path: (picture().save(path, "jpeg"), path.write_bytes(path.read_bytes() + b"trailing")),
        rotated,
    ],
)
def test_an_image_loads_as_a_person_sees_it(tmp_path, save):
    save(path := tmp_path / "é 1.JPEG")
    assert np.abs(np.asarray(to_rgb(open_image(path))) - np.asarray(picture()).astype(int)[..., None]).max() <= 2
    images = file_set([path], [0])
    assert images.digest() and images.load([0], 8)[0, [0, 7], 0, 0] == pytest.approx([40, 200], abs=4)


def class_folders(root):
    for split, count in (("train", 6), ("val", 2)):
        for label, name in enumerate(("café", "dog")):
            (folder := Path(root, split, name)).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(IMAGES[1 + number] // 4 + 150 * label).save(folder / f"{number}.JPG", "jpeg")
    return Path(root)


def test_stray_files_and_decomposed_accents_change_nothing(tmp_path):
    clean = Data.of(open_splits(IMAGENET, class_folders(tmp_path)), "test")
    for stray in (
        "train/.DS_Store",
        "train/dog/._0.JPG",
        "train/dog/Thumbs.db",
        "train/dog/notes.txt",
        "val/.ipynb_checkpoints/0.jpg",
    ):
        (tmp_path / stray).parent.mkdir(exist_ok=True)
        (tmp_path / stray).write_text("junk")
    (tmp_path / "val/café").rename(tmp_path / "val/cafe\u0301")
    assert Data.of(open_splits(IMAGENET, tmp_path), "test").fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (path := root / "train/dog/3.JPG").write_bytes(path.read_bytes()[:-50]), "3.JPG is truncated"),
        (lambda root: (root / "val/dog/1.JPG").write_bytes(b""), "1.JPG is truncated"),
        (lambda root: (root / "train/emu").mkdir(), "emu is empty"),
        (lambda root: (root / "val/dog").rename(root / "val/emu"), "classes differ"),
        (lambda root: shutil.rmtree(root / "val"), "no val or test"),
        (lambda root: shutil.rmtree(root / "train"), "No images were found"),
    ],
)
def test_bad_folders_stop_the_run_before_it_starts(cli, here, spoil, message):
    spoil(class_folders("data"))
    assert message in cli("run --track imagenet --data data", status=2)
    assert not (here / "runs").exists()


def test_no_data_and_no_network(cli):
    assert "could not be downloaded" in cli("run --track cifar10", status=2)
    assert "Give --data" in cli("run --track tiny_imagenet", status=2)


def test_an_error_in_a_worker_arrives_as_a_message(tmp_path):
    images = open_splits(IMAGENET, class_folders(tmp_path)).train
    (tmp_path / "train/café/1.JPG").write_text("gone bad")
    batches = stream(images, [(np.array([0]), None), (np.array([1]), None)], 16, workers=1)
    assert next(batches).shape == (1, 16, 16, 3)
    with pytest.raises(InputError, match=r"^\S+1\.JPG is truncated"):
        next(batches)


def test_tiny_imagenets_list_reads_the_same_from_windows(tmp_path):
    root = Path(shutil.copytree(shared("data/tiny-imagenet-200"), tmp_path / "data", copy_function=shutil.copyfile))
    clean = Data.of(open_splits(TINY_IMAGENET, root), "test")
    assert (len(clean.train), len(clean.test), clean.classes) == (2000, 400, 20)
    lines = (listing := root / "val/val_annotations.txt").read_text().splitlines()
    listing.write_bytes(("\r\n\r\n".join(reversed(lines)) + "\r\n").encode("utf-8-sig"))
    assert Data.of(open_splits(TINY_IMAGENET, root), "test").fingerprint == clean.fingerprint
    listing.write_text("\n".join(lines[1:]))
    with pytest.raises(InputError, match="has no line for"):
        open_splits(TINY_IMAGENET, root)


def test_val_is_a_fixed_tenth_that_training_never_sees(tmp_path):
    splits = open_splits(CIFAR10, write_cifar(tmp_path / "data", 10, "binary"))
    data = Data.of(splits, "val")
    train, val = ({image.tobytes() for image in each.items} for each in (data.train, data.test))
    assert (len(train), len(val)) == (18, 2) and train | val == {image.tobytes() for image in IMAGES[:20]}
    assert data.fingerprint == Data.of(splits, "val").fingerprint != Data.of(splits, "test").fingerprint
