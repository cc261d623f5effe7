"""`jepagym run` on a sequence track: check everything, then for each seed train and score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jepagym.benchmarks.request import Request
from jepagym.benchmarks.run_folder import Run
from jepagym.benchmarks.scoring.scorer import Scorer
from jepagym.benchmarks.stages import open_stages
from jepagym.benchmarks.tracks.sequences import saved
from jepagym.benchmarks.tracks.sequences.assembly import Assembly, assemble
from jepagym.benchmarks.tracks.sequences.clips import Clips
from jepagym.benchmarks.tracks.sequences.diagnostics import Ceilings
from jepagym.benchmarks.tracks.sequences.forecasters import AgentForecaster
from jepagym.benchmarks.tracks.sequences.outputs import make_scorer, publish
from jepagym.benchmarks.tracks.sequences.pipeline import Pipeline, Streaming
from jepagym.benchmarks.tracks.sequences.plan import Plan, make_plan
from jepagym.benchmarks.tracks.sequences.rows import PipelineRow, Row
from jepagym.benchmarks.tracks.sequences.track import TrackSource
from jepagym.benchmarks.tracks.sequences.training import train
from jepagym.core.config import as_dict
from jepagym.core.console import note
from jepagym.core.distributed import is_writer
from jepagym.core.errors import require
from jepagym.core.interfaces import Forecaster, Spec
from jepagym.core.runtime import pick_device, seeded
from jepagym.envs import PROTOCOL


@dataclass(frozen=True)
class Contenders:
    """All that is built for one seed."""

    forecasters: dict[str, Forecaster]
    assemblies: list[Assembly]


def run(source: TrackSource, request: Request) -> Run | None:
    plan, device = make_plan(source, request), pick_device(request.device)
    track, world = plan.track, plan.track.world
    spec = Spec(track.name, world.frame_shape, world.context, world.block, str(device), request.seeds_or()[0])
    contenders = _build(plan, spec)
    _report_skipped(contenders.assemblies)
    loaded = [(earlier, earlier.pipelines(device, track)) for earlier in plan.saved_runs]
    scorer, unavailable = make_scorer(plan.exam, plan.recipe.scoring, request.lpips_weights, device, request.batch_size)
    clips = Clips(world, "train", plan.recipe.data.episodes if plan.tokenizers else 2)
    data = {
        "protocol": PROTOCOL,
        "world": [track.name, track.changes],
        "fingerprint": world.fingerprint(clips.episodes[:256]),
        **as_dict(plan.recipe.data),
    }

    with open_stages(request, plan.configuration(), data, device, track.is_plugin) as stages:
        sheet, writer, manifest = ScoreSheet(scorer, plan.recipe.scoring.ceiling_steps), is_writer(), []
        for seed in request.seeds_or():
            contenders = contenders if seed == spec.seed else _build(plan, replace(spec, seed=seed))
            if writer:  # first, so that a faulty forecaster wastes no training
                sheet.add_forecasters(contenders.forecasters, seed)
            for assembly in contenders.assemblies:
                train(assembly, clips, stages, plan.recipe.data.statistics_sample)
                manifest += [saved.describe(pipeline) for pipeline in assembly.pipelines]
                if writer:
                    sheet.add_pipelines(assembly.pipelines)
        if not writer:
            return None
        if manifest:
            saved.write_manifest(stages.folder, manifest)
        for earlier, pipelines in loaded:
            sheet.add_pipelines(pipelines, earlier.folder, list(earlier.notes(track)))
        return publish(stages.folder, track, scorer, list(sheet.rows.values()), unavailable, plan.preset)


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


@dataclass(frozen=True)
class ScoreSheet:
    scorer: Scorer
    ceiling_steps: int | None
    rows: dict[str, Row] = field(default_factory=dict)

    def add_forecasters(self, forecasters: dict[str, Forecaster], seed: int) -> None:
        for name, forecaster in forecasters.items():
            row = self.rows.setdefault(name, Row(name, "agent" if isinstance(forecaster, AgentForecaster) else "model"))
            with seeded(seed, "scoring"):
                row.add(seed, self.scorer.score(forecaster, name))

    def add_pipelines(self, pipelines: list[Pipeline], origin: Path | None = None, notes: Sequence[str] = ()) -> None:
        """`origin` is the folder of an earlier run. It joins the name where another row has that name already."""
        ceilings, taken = Ceilings(self.scorer.up_to(self.ceiling_steps)), set(self.rows) if origin else set()
        for pipeline in pipelines:
            name = f"{pipeline.name} ({origin})" if pipeline.name in taken else pipeline.name
            row = self.rows.setdefault(name, PipelineRow(name, notes=list(notes)))
            assert isinstance(row, PipelineRow)
            row.score(pipeline, self.scorer, ceilings)
