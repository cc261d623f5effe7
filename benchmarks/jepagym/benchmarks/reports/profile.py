"""The profiles in a suite's folder: as one page, and as Markdown."""

from collections.abc import Sequence

from jepagym.benchmarks.reports.page import render
from jepagym.benchmarks.store.run_folder import REPORT
from jepagym.leaderboards.profile import Profile
from jepagym.leaderboards.tables import Table


def profile_page(profiles: Sequence[Profile], ranking: Table) -> str:
    links = {bar.track: _episodes(bar.track) for profile in profiles for bar in profile.bars}
    return render("profile.html", profiles=profiles, links=links, ranking=ranking)


def profile_markdown(profile: Profile) -> str:
    # Indented, since a name could close a fence.
    bars = "\n".join(f"    {line}".rstrip() for line in profile.text().splitlines())
    links = ", ".join(f"[{bar.ability.name}]({_episodes(bar.track)})" for bar in profile.bars)
    return f"{bars}\n\nSee the failing episodes: {links}.\n\n{profile.table().markdown()}"


def _episodes(track: str) -> str:
    return f"{track}/{REPORT}#episodes"
