import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from jepagym.benchmarks import WindowDataset, export, score
from jepagym.envs import DancingSprites
from jepagym.envs.formats import list_episodes

WORLD = DancingSprites()
EPISODES = WORLD.episodes("test", np.arange(2))
FRAMES = WORLD.clip(EPISODES, 4, 16) // 4 * 3
FLAGS = "score --track dancing_sprites --predictions mine --episodes 2 --horizon 12 --out out"


def pngs(pattern, mode="RGB"):
    def save(stem, frames):
        stem.mkdir()
        (stem / "._1.png").write_text("junk")
        (stem / "Thumbs.db").write_text("junk")
        for step, frame in enumerate(frames):
            Image.fromarray(frame).convert(mode).save(stem / pattern.format(step, step + 1), "png")

    return save


def folder(save, name="mine"):
    Path(name).mkdir()
    for junk in (".DS_Store", "._episode_00000.npz", "notes.txt"):
        Path(name, junk).write_text("junk")
    for number, frames in enumerate(FRAMES):
        save(Path(name, f"episode_{number:05d}"), frames)
    return name


def metrics(name):
    return score("dancing_sprites", name, f"{name} scored", episodes=2, horizon=12).results.entries[0].metrics


def test_every_form_scores_the_same(here):
    expected = metrics(folder(lambda stem, frames: np.savez(stem, frames=frames, other=[1])))
    assert expected["event_accuracy"].mean == 1 and expected["mse"].mean > 0
    forms = [
        lambda stem, frames: np.savez_compressed(stem, frames / 255),
        lambda stem, frames: np.save(stem, np.asfortranarray(frames / np.float32(255))),
        lambda stem, frames: (np.save(stem, frames), stem.with_suffix(".npy").rename(stem.with_suffix(".NPY"))),
        pngs("{0:04d}.png"),
        pngs("run2_frame_{1}.PNG", "RGBA"),
    ]
    for index, save in enumerate(forms):
        assert metrics(folder(save, f"forme é {index}")) == expected


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def instead(frames):
    return lambda path: np.savez(path, frames=frames)


def as_pngs(spoil):
    return lambda path: (path.unlink(), pngs("{0}.png")(path.with_suffix(""), FRAMES[1]), spoil(path.with_suffix("")))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "lacks 1 of 2 episodes"),
        (instead(FRAMES[1, :11]), "too few steps: 11 of 12"),
        (instead(WORLD.clip(EPISODES, 0, 16)[1]), "Leave out the 4 context frames"),
        (instead(FRAMES[1].transpose(0, 3, 1, 2)), "channels first"),
        (instead(FRAMES[1:]), "has the shape"),
        (instead(FRAMES[1] / 127.5 - 1), "range from -1"),
        (instead(FRAMES[1].astype(np.float32)), "range from 0 to 189"),
        (instead(FRAMES[1].astype(np.int64)), "type int64"),
        (instead(FRAMES[1] * np.where(np.arange(12) == 2, np.nan, 0)[:, None, None, None]), "step 3 has NaN"),
        (instead(np.array([{}, {}])), "pickled"),
        (cut_short, "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (
            lambda path: (path.unlink(), np.save(path.with_suffix(""), FRAMES[1]), cut_short(path.with_suffix(".npy"))),
            "truncated",
        ),
        (lambda path: np.savez(path, FRAMES[1], FRAMES[1]), "none is named 'frames'"),
        (lambda path: np.save(path.with_suffix(""), FRAMES[1]), "the same episode"),
        (as_pngs(lambda stem: (stem / "5.png").unlink()), "lacks the frame numbered 5"),
        (as_pngs(lambda stem: shutil.copy(stem / "5.png", stem / "05.png")), "the same number"),
        (as_pngs(lambda stem: cut_short(stem / "5.png")), "truncated"),
        (as_pngs(lambda stem: Image.new("RGBA", (64, 64)).save(stem / "5.png")), "transparent"),
        (as_pngs(lambda stem: Image.new("RGB", (32, 64)).save(stem / "5.png")), "32x64"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(cli, spoil, cause):
    spoil(Path(folder(np.savez), "episode_00001.npz"))
    message = cli(FLAGS, status=2)
    assert "episode_00001" in message and cause in message
    assert not Path("out/results.json").exists()


@pytest.mark.parametrize("format", ["npz", "png"])
def test_export_writes_the_worlds_frames_and_a_context_holds_nothing_more(here, cli, format):
    export("dancing_sprites", "test", "whole", episodes=2, horizon=12, format=format)
    assert np.array_equal([file.read() for file in list_episodes(Path("whole"))], WORLD.clip(EPISODES, 0, 16))
    cli(f"export --track dancing_sprites --split test --episodes 2 --context-only --format {format} --out contexts")
    files = list_episodes(Path("contexts"))
    assert np.array_equal([file.read() for file in files], WORLD.clip(EPISODES, 0, 4))
    assert not list(Path("contexts").rglob("factors*")) and (
        format == "png" or list(np.load(files[0].path)) == ["frames"]
    )
    assert json.loads(Path("contexts/manifest.json").read_text())["fingerprint"] == WORLD.fingerprint(EPISODES)
    assert "holds other files" in cli("export --track dancing_sprites --split val --out whole", status=2)


def test_the_dataset_gives_the_clips_of_a_train_export(here):
    export("blinking_ball_hard", "train", "train", episodes=3)
    frames, factors = next(iter(torch.utils.data.DataLoader(WindowDataset("blinking_ball_hard", labels=True), 3)))
    exported = np.load("train/episode_00002.npz")
    assert frames.shape == (3, 12, 64, 64, 3)
    assert np.array_equal(frames[2], exported["frames"]) and np.array_equal(factors[2], exported["factors"])
    assert len(list(WindowDataset("dancing_sprites", episodes=5, length=2))) == 5
