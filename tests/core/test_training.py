import csv

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from jepagym.core import checkpoint, files, runtime, training
from jepagym.core.config import changed
from jepagym.core.errors import InputError
from jepagym.core.training import TrainConfig, endless, fit, schedule

CPU = torch.device("cpu")


class Line(nn.Module):
    def __init__(self, stop_at=None):
        super().__init__()
        with runtime.seeded(0):
            self.layer = nn.Linear(1, 1)
        self.stop_at, self.types = stop_at, set()

    def loss(self, x):
        y = self.layer(x)
        self.types.add(y.dtype)
        return {"fit": (y - (3 * x - 1)).square().mean()}

    def after_step(self, progress):
        if progress == self.stop_at:
            raise KeyboardInterrupt


def train(model, folder, **settings):
    settings = TrainConfig(**{"steps": 200, "lr": 0.2, "weight_decay": 0, "precision": "float32"} | settings)
    return fit(model, endless(lambda: torch.randn(16, 1)), settings, folder, seed=0, device=CPU, label="line")


def test_fit_finds_a_known_line_logs_it_and_leaves_the_generator_alone(tmp_path):
    model, state = Line(), torch.get_rng_state()
    train(model, tmp_path)
    assert [model.layer.weight.item(), model.layer.bias.item()] == pytest.approx([3, -1], abs=0.01)
    rows = list(csv.DictReader((tmp_path / "log.csv").open()))
    assert rows[-1]["step"] == "200" and float(rows[-1]["fit"]) < 1e-3 < float(rows[0]["fit"])
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "lars"])
def test_a_resumed_run_ends_with_the_same_weights_and_log(tmp_path, monkeypatch, optimizer):
    alone, resumed = Line(), Line()
    expected = train(alone, tmp_path / "a", steps=20, optimizer=optimizer)
    monkeypatch.setattr("jepagym.core.history.CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(Line(stop_at=0.5), tmp_path / "b", steps=20, optimizer=optimizer)
    assert 0 < checkpoint.load(tmp_path / "b" / training.CHECKPOINT).record["step"] < 10
    history = train(resumed, tmp_path / "b", steps=20, optimizer=optimizer)
    assert checkpoint.checksum(alone.state_dict()) == checkpoint.checksum(resumed.state_dict())
    assert [row["loss"] for row in history.rows] == [row["loss"] for row in expected.rows]


@pytest.mark.parametrize(("flags", "dtype"), [(["avx2"], torch.float32), (["amx_bf16"], torch.bfloat16)])
def test_bfloat16_is_used_only_with_the_instructions(tmp_path, monkeypatch, flags, dtype):
    monkeypatch.setattr(runtime, "_cpu", lambda: {"flags": flags})
    train(model := Line(), tmp_path, steps=2, precision="auto")
    assert model.types == {dtype}


def test_divergence_is_an_error_and_not_a_result(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        train(Line(), tmp_path, lr=1e30)


def test_the_schedule_rises_then_falls_to_zero():
    assert [schedule(step, 110, 1 / 11) for step in (0, 9, 10, 60)] == pytest.approx([0.1, 1, 1, 0.5])
    assert schedule(109, 110, 1 / 11) < 1e-3


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-3],
        lambda content: content[:-1] + b"\x01",
        lambda content: content.replace(b"12345", b"12346"),
        lambda content: b"",
    ],
)
def test_any_damage_to_a_checkpoint_is_found(tmp_path, damage):
    path = tmp_path / "weights.safetensors"
    checkpoint.save(path, {"weight": torch.ones(9)}, {"step": 12345})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"weights\.safetensors is corrupt"):
        checkpoint.load(path)


def test_foreign_newer_and_ill_fitting_checkpoints(tmp_path, monkeypatch):
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(InputError, match="corrupt"):
        checkpoint.load(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 2)
        checkpoint.save(tmp_path / "newer", {}, {})
    with pytest.raises(InputError, match="Upgrade"):
        checkpoint.load(tmp_path / "newer")
    with pytest.raises(InputError, match=r"Missing.*layer\.bias"):
        checkpoint.restore(Line(), {"layer.weight": torch.ones(1, 1)}, "file")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write(tmp_path / "file", "old")
    with pytest.raises(OSError), files.atomic(tmp_path / "file") as draft:
        draft.write_text("half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "change", [{"lr": -1}, {"lr": "fast"}, {"lr": float("nan")}, {"steps": 1.5}, {"lrr": 1}, {"lr.x": 1}]
)
def test_a_bad_setting_is_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        changed(TrainConfig(), change)
