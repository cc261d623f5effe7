import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from jepagym.benchmarks import compare, curves_frame, episodes_frame, results_frame, run, submit, table
from jepagym.benchmarks.metrics import pixels
from jepagym.core.errors import InputError
from jepagym.envs import BlinkingBall
from tests.benchmarks.tiny import IMAGES, METHODS, tinted
from tests.conftest import ROOT, STORED_ROWS

pytestmark = pytest.mark.usefixtures("here")

AWKWARD = r"=a_b & 5% #1 $x^2$ {y} \input ~ <z>"
SMALL = {"episodes": 24, "horizon": 12, "settings": {"scoring.lpips": "off"}}


class Looper:
    def predict(self, context, horizon):
        return context[:, np.arange(horizon) % 4 - 4]


class Stayer:
    def predict(self, context, horizon):
        return context[:, [-1] * horizon]


@pytest.fixture
def scored():
    return run("blinking_ball", model=[Looper, Stayer], out="scored", **SMALL)


@given(height=st.integers(7, 20), width=st.integers(7, 20), noise=st.integers(1, 255), base=st.integers(0, 255))
def test_psnr_and_ssim_are_scikit_images(height, width, noise, base):
    generator = np.random.default_rng(noise)
    frame, truth = (
        (base + generator.integers(-noise, noise + 1, (2, 1, height, width, 3))).clip(0, 255).astype(np.uint8)
    )
    assert pixels.ssim(frame, truth)[0] == pytest.approx(
        structural_similarity(frame[0], truth[0], channel_axis=2), abs=1e-5
    )
    found = pixels.psnr(pixels.mean_squared_errors(frame, truth))[0]
    assert found == pytest.approx(peak_signal_noise_ratio(truth[0], frame[0]), abs=1e-6)


def test_a_runs_psnr_and_ssim_are_means_of_scikit_images_over_frames(scored):
    world = BlinkingBall()
    clips = world.clip(world.episodes("test", np.arange(24)), 0, 18)
    pairs = [(clip[5], truth) for clip in clips for truth in clip[6:]]
    psnr = [100 if np.array_equal(*pair) else peak_signal_noise_ratio(*pair) for pair in pairs]
    metrics = scored.results.entries[1].metrics
    assert metrics["psnr"].mean == pytest.approx(np.mean(psnr), abs=1e-4) and 100 in psnr
    ssim = [structural_similarity(*pair, channel_axis=2) for pair in pairs]
    assert metrics["ssim"].mean == pytest.approx(np.mean(ssim), abs=1e-4)


def test_a_users_metric_is_reported_and_never_submitted(cli):
    Path("mine.py").write_text(
        "def error():\n    return lambda ours, true: ((ours / 255 - true / 255) ** 2).mean(axis=(1, 2, 3))\n"
        "def single():\n    return lambda ours, true: 1.0\n"
    )
    done = run("blinking_ball", model=Looper, metric="mine:error", **SMALL)
    metrics = done.results.entries[0].metrics
    assert metrics["mine:error"].mean == pytest.approx(metrics["mse"].mean) and metrics["mse"].mean > 0
    assert "mine:error" not in submit(done, name="x", out="x.json").submission.entry.metrics
    assert "mine:single gave the shape ()" in cli("run --track blinking_ball --metric mine:single", status=2)


def test_the_latex_compiles_with_any_name_and_the_best_is_bold(scored):
    submit(scored, entry=scored.results.entries[0].name, name=AWKWARD, out="mine.json")
    text = table(scored, "mine.json", out="table.tex").replace(r"\allowbreak{}", "")
    rows = {line.split(" & ")[0].strip(): line for line in text.splitlines() if line.endswith("\\\\")}
    bold = {name.rpartition(":")[2] for name, line in rows.items() if r"\textbf" in line}
    assert "Looper" in bold and not bold & {"Stayer", "oracle"} and r"\toprule" in text
    assert r"=a\_b \& 5\% \#1" in text and r"\input" not in text
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], check=True, capture_output=True)
    assert Path("paper.pdf").stat().st_size > 1000


def test_the_csv_is_tidy_and_a_name_is_no_formula(scored):
    submit(scored, entry=scored.results.entries[0].name, name=AWKWARD, out="mine.json")
    (row,) = csv.DictReader(io.StringIO(table("mine.json", format="csv", metrics=["mse@10"])))
    figure = scored.results.entries[0].metrics["mse"].at["10"]
    assert (row["model"], row["step"]) == (f"'{AWKWARD}", "10")
    assert [float(row[key]) for key in ("mean", "low", "high")] == [figure.mean, *figure.ci95]
    with pytest.raises(InputError, match="Unknown metric 'mse@7'"):
        table(scored, metrics=["mse@7"])


def test_the_three_data_frames_agree(scored):
    def of_stayer(frame):
        return frame[frame.model.str.endswith("Stayer") & (frame.metric == "mse")]

    results, curves, episodes = (of_stayer(make(scored)) for make in (results_frame, curves_frame, episodes_frame))
    (mean,) = results[results.step.isna()]["mean"]
    assert curves["mean"].mean() == pytest.approx(mean) and curves.step.tolist() == list(range(1, 13))
    assert (curves.low <= curves["mean"]).all() and (curves["mean"] <= curves.high).all()
    whole = episodes[episodes.step.isna()]
    assert len(whole) == 24 and whole.value.mean() == pytest.approx(mean)


def test_reference_rows_are_merged_only_where_they_are_equal():
    tinted("data")
    runs = [run(**IMAGES, tokenizer="ijepa", seeds=[seed], out=f"seed{seed}") for seed in (0, 1)]
    (name,) = (entry.name for entry in runs[0].results.entries if entry.name.startswith("random_init"))
    ranks = [done.results.entry(name).metrics["effective_rank"].mean for done in runs]
    assert ranks[0] != ranks[1]
    for order in (runs, runs[::-1]):
        text = table(*order, metrics=["effective_rank"])
        assert all(f"| {name} (seed{seed}) | {rank:.1f}" in text for seed, rank in enumerate(ranks))
    frame = results_frame(*runs).query("model == @name and metric == 'effective_rank'")
    assert dict(zip(frame.source, frame["mean"], strict=True)) == {"seed0": ranks[0], "seed1": ranks[1]}


def test_a_rule_is_shown_once_with_all_the_figures_that_any_run_has(scored):
    fewer = {"settings": {"scoring.lpips": "off", "scoring.ssim": "off"}}
    other = run("blinking_ball", model=Looper, out="other", **SMALL | fewer)
    for order in ((scored, other), (other, scored)):
        assert re.findall(r"\| oracle.*?\| (\S+)", table(*order, metrics=["ssim"])) == ["1.0000"]


def test_our_rows_stand_beside_a_run_by_name():
    settings = {"scoring.lpips": "off", "scoring.ssim": "off"}
    done = run("dancing_sprites", model=Looper, settings=settings, out="mine")
    text = table(done, "discrete_jepa+i2i")
    assert re.search(r"\| discrete_jepa\+i2i \| \**0\.9213", text) and "doesn't compete" not in text
    helped = table(done, STORED_ROWS / "dancing_sprites/ijepa_kmeans+i2i.json")
    assert "| ijepa_kmeans+i2i | 0.9643" in helped and "doesn't compete, since it had help" in helped
    difference = compare("dancing_sprites/repeat_context", done).differences[0]
    assert "Looper" in difference.model and difference.mean == 0  # on four frames, they are one rule
    with pytest.raises(InputError, match=r"discrete_jepa\+i2i"):
        table(done, "discrete_jepa+i3i")


@pytest.mark.real_plots
def test_a_run_leaves_a_pdf_with_text_an_animation_its_references_and_a_wandb_log(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    folder = run(**METHODS | {"method": "simvp"}, wandb=True).folder
    pdf = (folder / "pictures/by_horizon.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf  # TrueType, which can be selected and searched
    with Image.open(folder / "pictures/rollout.gif") as animation:
        assert animation.n_frames == 6 + 8  # the context, and the horizon
    keys = re.findall(r"^@\w+\{(\w+),", (folder / "references.bib").read_text(), re.MULTILINE)
    assert {"jepagym", "gao2022simvp"} <= set(keys) and "shi2015convlstm" not in keys
    import wandb

    wandb.teardown()
    logs = b"".join(path.read_bytes() for path in folder.rglob("*.wandb"))
    assert b"next_block" in logs and b"event_accuracy" in logs


def test_the_citation_has_our_version():
    import yaml

    from jepagym.core import __version__

    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
