"""Discrete JEPA's Figures 3 to 5 from our runs: `python paper_figures.py FOLDER BALLS_RUN SPRITES_RUN...`."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jepagym.benchmarks import WindowDataset, curves_frame, load_run, results_frame

SHOWN_STEPS = (1, 2, 3, 4, 101, 102, 997, 998, 999, 1000)


def models_of(*runs):
    return results_frame(*runs).query("kind != 'reference'")["model"].unique()


def by_step(runs, metrics):
    """A panel for each metric. Lines and their 95% bands are means of ten steps."""
    curves = curves_frame(*runs)
    models = models_of(*runs)
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
        for place, model in enumerate(models):
            curve = curves[(curves["model"] == model) & (curves["metric"] == metric)]
            curve = curve.groupby((curve["step"] - 1) // 10)[["step", "mean", "low", "high"]].mean()
            axes.plot(curve["step"], curve["mean"], label=model, linewidth=max(3.5 - place, 1))
            axes.fill_between(curve["step"], curve["low"], curve["high"], alpha=0.2)
        axes.set(title=metric.replace("_", " "), xlabel="step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def frames(run, episode=0, seed=0):
    """The truth of one test episode, above what one seed of each model predicts."""
    steps = np.array(SHOWN_STEPS)
    clip = WindowDataset(results_frame(run)["track"][0], "test", length=6 + steps[-1])[episode].numpy()
    rows = {"truth": clip[6:]}
    for model in models_of(run):
        predicted = load_run(run, model, seed=seed).predict(clip[None, :6], int(steps[-1]))
        rows[model] = np.asarray(predicted)[0]
    figure = Figure(figsize=(10, 1.1 * len(rows)), layout="constrained")
    for axes, (name, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(np.pad(row[steps - 1], [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=255)))
        axes.set(xticks=[], yticks=[32], yticklabels=[name], frame_on=False)
    axes.set(xticks=33 + 66 * np.arange(len(steps)), xticklabels=steps, xlabel="step")
    return figure


def main(folder, balls, *sprites):
    Path(folder).mkdir(parents=True, exist_ok=True)
    by_step(sprites, ["colour_accuracy", "shape_accuracy", "position_accuracy"]).savefig(Path(folder, "figure_3.png"))
    by_step([balls], ["event_accuracy", "pixel_accuracy", "mse"]).savefig(Path(folder, "figure_4.png"))
    frames(balls).savefig(Path(folder, "figure_5.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
