"""The best of our own profiles at each ability, against which a new profile is drawn."""

from jepagym.benchmarks.commands import leaderboard
from jepagym.benchmarks.store.results import read_submission
from jepagym.leaderboards.profile import Leader, Profile, leaders_of, profile_of
from jepagym.leaderboards.ranking import VerifiedSubmission
from jepagym.leaderboards.suite_board import VerifiedSuite
from jepagym.leaderboards.suites import PROFILE, SuiteSubmission, why_unranked


def board_leaders() -> dict[str, Leader]:
    """As our files state them. Verifying them again would cost every profile some seconds."""
    models = []
    for path in sorted((leaderboard.OUR_RESULTS / f"{PROFILE.name}_suite").glob("*.json")):
        whole = read_submission(path)
        assert isinstance(whole, SuiteSubmission)
        if not why_unranked(PROFILE, {part.track: part.entry for part in whole.tracks}):
            models.append((whole.tracks[0].name, whole.track_scores))
    return leaders_of(models)


def submitted_profile(verified: VerifiedSubmission | VerifiedSuite) -> Profile | None:
    if isinstance(verified, VerifiedSuite) and verified.suite.abilities:
        return profile_of(verified.row, board_leaders())
    return None
