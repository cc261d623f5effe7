"""Images on disk: a folder for each class, or Tiny ImageNet's layout."""

import unicodedata
from pathlib import Path

from jepagym.benchmarks.datasets.image_sets import ImageSet, Splits, file_set
from jepagym.benchmarks.datasets.images import files_under, images_under, subfolders, text_lines
from jepagym.core.errors import require
from jepagym.core.files import passed_over

TEST_FOLDERS = ("val", "valid", "validation", "test")  # ImageNet's `test` has no labels, so `val` comes first


def has_class_folders(root: Path) -> bool:
    return root.is_dir() and "train" in map(str.lower, subfolders(root))


def read_class_folders(root: Path) -> Splits:
    folders = {name.lower(): path for name, path in subfolders(root).items()}
    held_out = [folders[name] for name in TEST_FOLDERS if name in folders]
    require(held_out, f"{root} has a train folder, but no val or test. Add one, with the same class folders.")
    annotations = held_out[0] / "val_annotations.txt"
    train = _by_folder(folders["train"])
    # Many people sort Tiny ImageNet's val into class folders, and leave the list behind.
    listed = annotations.exists() and images_under(held_out[0] / "images")
    test = _by_list(annotations) if listed else _by_folder(held_out[0])
    for name in sorted(train.keys() ^ test.keys())[:1]:
        has, lacks = (folders["train"], held_out[0])[:: 1 if name in train else -1]
        require(False, f"The classes differ between the splits: {name!r} is in {has} but not in {lacks}. Match them.")
    used = {path for classes in (train, test) for paths in classes.values() for path in paths}
    unread = (path for split in (folders["train"], held_out[0]) for path in files_under(split) if path not in used)
    warnings = passed_over(unread, "Save each as PNG or JPEG in its class's folder, or move it away.")
    return Splits(_labelled(train), _labelled(test), len(train), warnings)


def _by_folder(split: Path) -> dict[str, list[Path]]:
    # macOS stores accents decomposed and other systems composed, and they are one name to a person.
    classes: dict[str, list[Path]] = {}
    for name, path in subfolders(split).items():
        classes.setdefault(unicodedata.normalize("NFC", name), []).extend(images_under(path))
    require(len(classes) >= 2, f"{split} has {len(classes)} class folders. Put each class's images in a folder.")
    for name, paths in classes.items():
        require(paths, f"The class {split / name} is empty. Add images, or remove it from both splits.")
    return classes


def _by_list(annotations: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    seen: set[str] = set()
    for name, *rest in sorted(text_lines(annotations)):
        path = annotations.parent / "images" / Path(name).name
        require(
            rest and path.is_file(), f"{annotations} lists {name!r} without a class or an image. Correct that line."
        )
        require(name not in seen, f"{annotations} lists {name!r} twice. Keep one line.")
        seen.add(name)
        classes.setdefault(rest[0], []).append(path)
    for path in images_under(annotations.parent / "images"):
        require(path.name in seen, f"{annotations} has no line for {path.name}. Restore the list, or remove the image.")
    return classes


def _labelled(classes: dict[str, list[Path]]) -> ImageSet:
    pairs = [(path, label) for label, name in enumerate(sorted(classes)) for path in classes[name]]
    return file_set([path for path, _ in pairs], [label for _, label in pairs])
