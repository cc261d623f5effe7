"""`jepagym run` on a sequence track: check everything, then for each seed train and score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run, claim
from jepagym.benchmarks.scoring.exam import Scores
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.stages import STAGES, Stages
from jepagym.benchmarks.tracks.sequences import saved
from jepagym.benchmarks.tracks.sequences.assembly import Assembly, assemble
from jepagym.benchmarks.tracks.sequences.clips import Clips
from jepagym.benchmarks.tracks.sequences.forecasters import AgentForecaster
from jepagym.benchmarks.tracks.sequences.outputs import make_scorer, publish
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline, Streaming
from jepagym.benchmarks.tracks.sequences.plan import Plan, make_plan
from jepagym.benchmarks.tracks.sequences.rows import PipelineRow, Row
from jepagym.benchmarks.tracks.sequences.track import SequenceTrack
from jepagym.benchmarks.tracks.sequences.training import train
from jepagym.core.config import as_dict
from jepagym.core.console import note
from jepagym.core.errors import InputError, require
from jepagym.core.interfaces import Forecaster, Spec
from jepagym.core.runtime import pick_device, seeded
from jepagym.envs import PROTOCOL
from jepagym.envs.world import FactorWorld


@dataclass(frozen=True)
class Contenders:
    """All that is built for one seed."""

    forecasters: dict[str, Forecaster]
    assemblies: list[Assembly]


def run(track: SequenceTrack, request: Request) -> Run:
    request.refuse(track.name, "study", "data")
    plan, device = make_plan(track, request), pick_device(request.device)
    world = plan.track.world
    spec = Spec(track.name, world.frame_shape, world.context, world.block, str(device), request.seeds_or()[0])
    contenders = _build(plan, spec)
    _report_skipped(contenders.assemblies)
    loaded = [(earlier, earlier.pipelines(device, plan.track)) for earlier in plan.saved_runs]
    scorer, unavailable = make_scorer(plan.exam, plan.recipe.scoring, request.lpips_weights, device, request.batch_size)

    with claim(request.out, plan.configuration()) as folder:
        rows: dict[str, Row] = {}
        clips = Clips(world, "train", plan.recipe.data.episodes if plan.tokenizers else 2)
        data = {"protocol": PROTOCOL, "world": repr(world), "fingerprint": world.fingerprint(clips.episodes[:256])}
        stages = Stages(folder / STAGES, data | as_dict(plan.recipe.data), device, request.reuse_plugins)
        manifest: list[dict[str, Any]] = []
        for seed in request.seeds_or():
            contenders = contenders if seed == spec.seed else _build(plan, replace(spec, seed=seed))
            for name, forecaster in contenders.forecasters.items():  # first, so that a faulty one wastes no training
                row = rows.setdefault(name, Row(name, "agent" if isinstance(forecaster, AgentForecaster) else "model"))
                with seeded(seed, "scoring"):
                    row.add(seed, scorer.score(forecaster, name))
            for assembly in contenders.assemblies:
                train(assembly, clips, stages, plan.recipe.data.statistics_sample)
                manifest += map(saved.describe, assembly.pipelines)
                _score(assembly.pipelines, scorer, rows)
        if manifest:
            saved.write_manifest(folder, manifest)
        for earlier, pipelines in loaded:
            _score(pipelines, scorer, rows, earlier.folder, list(earlier.notes(plan.track)))
        return publish(folder, plan.track, scorer, list(rows.values()), unavailable, plan.preset)


def _build(plan: Plan, spec: Spec) -> Contenders:
    world = plan.track.world
    assemblies = [
        assemble(world, spec, tokenizer, plan.world_models, plan.recipes, first_only=plan.best_suited)
        for tokenizer in plan.tokenizers
    ]
    return Contenders(dict(_forecasters(plan, spec)), assemblies)


def _forecasters(plan: Plan, spec: Spec) -> Iterator[tuple[str, Forecaster]]:
    for plugin in plan.models:
        with seeded(spec.seed, "model"):
            model = plugin.build(spec, needs=["predict"])
        yield plugin.name, Streaming(model) if isinstance(model, Pipeline) else model
    for plugin in plan.agents:
        if not isinstance(plan.track.world, FactorWorld):
            raise InputError(f"{plan.track.name} reads no factors back, so it has no game for an agent. Use --model.")
        with seeded(spec.seed, "agent"):
            agent = plugin.build(spec, needs=["reset", "act"])
        yield plugin.name, AgentForecaster(agent, plan.track.world, plugin.name)


def _report_skipped(assemblies: list[Assembly]) -> None:
    skipped = [pair for assembly in assemblies for pair in assembly.skipped]
    require(
        not assemblies or any(assembly.pipelines for assembly in assemblies),
        f"No pair applies. {'. '.join(skipped)}. Use a discrete tokenizer, or --world-model r2r_concat.",
    )
    for pair in skipped:
        note(f"Skipping {pair}.")


def _score(
    pipelines: list[Pipeline],
    scorer: Scorer,
    rows: dict[str, Row],
    origin: Path | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`origin` is the folder of an earlier run. It joins the name where another row has that name already."""
    ceilings: dict[Any, Scores] = {}
    taken = set(rows) if origin else set()
    for pipeline in pipelines:
        name = f"{pipeline.name} ({origin})" if pipeline.name in taken else pipeline.name
        row = rows.setdefault(name, PipelineRow(name, notes=list(notes)))
        assert isinstance(row, PipelineRow)
        row.score(pipeline, scorer, ceilings)
