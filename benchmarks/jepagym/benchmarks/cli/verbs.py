"""What each verb prints. Imports are inside the functions, so that only the verb in use is loaded."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jepagym import benchmarks
from jepagym.core.errors import printable, require


def _show(tables: Iterable[Any], last_line: str = "") -> None:
    from jepagym.benchmarks.reports.terminal import show

    show(tables)
    if last_line:
        print(f"\n{last_line}")


def _show_run(run: Any) -> None:
    from jepagym.core.console import IS_ECHO

    if not IS_ECHO:
        _show(run.tables, f"Report: {run.folder / 'report.html'}")


def _run(**options: Any) -> None:
    result = benchmarks.run(**{"workers": "auto"} | options)
    if "dry_run" not in options:
        _show_run(result)
        return
    print(result.text, end="")
    if options["dry_run"] is not True:
        print(f"\nWrote {options['dry_run']}")


def _suite(**options: Any) -> None:
    options.setdefault("workers", "auto")
    if options.pop("dry_run", False):
        by_track = benchmarks.suite(dry_run=True, **options)
        print(*(f"# On {track}\n{dry_run.text}" for track, dry_run in by_track.items()), sep="\n", end="")
        return
    result = benchmarks.suite(**options)
    if result.profiles:
        from jepagym.benchmarks.store.suite_folder import PAGE

        _show_profiles(result.profiles)
        side_by_side = result.tables if len(result.profiles) > 1 else []
        _show(side_by_side, f"As a page, with links to the failing episodes: {result.folder / PAGE}")
    else:
        _show(result.tables, f"The scores, and each track's run with its report: {result.folder}")


def _show_profiles(profiles: Iterable[Any]) -> None:
    for profile in profiles:
        print(f"\n{profile.text()}")


def _sweep(**options: Any) -> int:
    if options.get("executor", "local") == "local":
        options.setdefault("jobs", 1)  # in a process of its own, so that a crash ends no other job
    sweep = benchmarks.sweep(**options)
    again = f"\n{len(sweep.failed)} failed. The same command tries them again." * bool(sweep.failed)
    _show([sweep.table], f"The table, every score and a plot: {sweep.folder}{again}")
    return 1 if sweep.failed else 0


def _list() -> None:
    for kind, names in benchmarks.available().items():
        print(f"{kind.replace('_', ' ')}:", *names, sep="\n  ")


def _compare(runs: list[str], **options: Any) -> int:
    comparison = benchmarks.compare(*runs, **options)
    _show(comparison.tables, f"Every metric and window, and a plot: {comparison.folder}")
    if "margin" in options and comparison.worse:
        print(f"Worse: {', '.join(dict.fromkeys(difference.metric for difference in comparison.worse))}.")
        return 1
    return 0


def _table(runs: list[str], **options: Any) -> None:
    text = benchmarks.table(*runs, **options)
    print(f"Wrote {options['out']}" if "out" in options else text.rstrip("\n"))


def _submit(runs: list[str], **options: Any) -> None:
    _show_verified(benchmarks.submit(*runs, **options))
    print(f"\nWrote {options['out']}")


def _verify(plot: str | None = None, **options: Any) -> None:
    _show_verified(benchmarks.verify(**options), plot)


def _show_verified(verified: Any, plot: str | None = None) -> None:
    from jepagym.benchmarks.commands.board_leaders import submitted_profile
    from jepagym.benchmarks.commands.verify import checks_table

    profile = submitted_profile(verified)
    if profile is None:
        require(plot is None, "--plot draws a profile, and this file is not one. Leave it out.")
        _show([checks_table(verified)])
        return
    _show_profiles([profile])
    print("\nThe file agrees with its evidence.")
    if plot is not None:
        from jepagym.benchmarks.reports.suite_plot import draw_profile

        draw_profile(profile, Path(plot))
        print(f"Wrote {plot}")


def _leaderboard(sources: list[str], **options: Any) -> None:
    from jepagym.core.console import note

    result = benchmarks.leaderboard(*sources, **options)
    _show(result.tables, "\n".join(f"Wrote {path}" for path in options.values()))
    for reason in result.refused.values():
        note(f"Refused, and so unranked: {printable(reason)}")


VERBS: dict[str, Callable[..., int | None]] = {
    "run": _run,
    "suite": _suite,
    "sweep": _sweep,
    "list": _list,
    "export": lambda **options: print(f"Wrote {benchmarks.export(**options)}"),
    "collect": lambda **options: print(f"Wrote {benchmarks.collect(**options)}"),
    "table": _table,
    "score": lambda **options: _show_run(benchmarks.score(**options)),
    "compare": _compare,
    "submit": _submit,
    "verify": _verify,
    "leaderboard": _leaderboard,
}
