"""What each process does under torchrun in test_distributed.py. Rank 0 and rank 1 each write what they ended with."""

import sys
from pathlib import Path

import torch
from torch import nn

from jepagym.benchmarks import run, stages
from jepagym.core import checkpoint, distributed, history, training
from jepagym.tokenizers.objectives import LossWeights, regularised

CPU = torch.device("cpu")
SETTINGS = {"scoring.lpips": "off", "tokenizer.train.steps": 60, "tokenizer.quantizer.restart_below": 0.5}
EXAM = {"preset": "smoke", "episodes": 4, "horizon": 14}


class Statistical(nn.Module):
    """Its loss depends on the whole batch, through batch norm and a covariance."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 1, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())

    def loss(self, batch):
        outputs = self.layers(batch)
        return regularised((outputs - 0.3).square().mean(), outputs, LossWeights(variance=1, covariance=1))


def fit_statistical(folder):
    model, batch = Statistical(), torch.randn(8, 3, 2, 2).chunk(distributed.size())[distributed.rank()]
    settings = training.TrainConfig(steps=5, lr=0.05, precision="float32")
    training.fit(model, training.endless(lambda: batch), settings, folder, seed=0, device=CPU, label="")
    return model.state_dict()


def fit_and_record(model, batches, settings, folder, **options):
    """Before the writer's file is loaded, which would make the ranks agree whatever had happened."""
    done = training.fit(model, batches, settings, folder, **options)
    checkpoint.save(Path(f"{folder.name}.{distributed.rank()}"), model.state_dict(), {})
    return done


if __name__ == "__main__":
    history.CHECKPOINT_SECONDS, stages.fit = 0.1, fit_and_record
    with distributed.joined(CPU):
        run("blinking_ball_hard", **EXAM, tokenizer="discrete_jepa", settings=SETTINGS, out=sys.argv[1])
        if len(sys.argv) > 2:
            checkpoint.save(Path(f"statistical.{distributed.rank()}"), fit_statistical(Path("statistical")), {})
            run("cifar10", preset="smoke", data=sys.argv[2], tokenizer="two_view_lifs_jepa", out="images")
