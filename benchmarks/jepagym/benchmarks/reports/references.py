"""BibTeX for the methods that a run used."""

import re
from importlib.resources import files

from jepagym.leaderboards.schema import Results

# For each entry of references.bib, the tracks, models and metrics that rest on it.
USES = {
    "baek2025discrete": (
        *("discrete_jepa", "i2i", "r2i", "r2r_concat", "r2r_avgpool", "r2r_plain", "r2r_snap"),
        *("blinking_ball", "dancing_sprites"),
    ),
    "assran2023ijepa": ("ijepa", "ijepa_kmeans", "lifs_jepa", "lifs_baseline"),
    "anonymous_lifs": ("lifs_jepa", "lifs_baseline", "two_view_jepa", "two_view_lifs_jepa"),
    "anonymous_repair": ("repair",),
    "oord2017vqvae": ("vqvae",),
    "shi2015convlstm": ("convlstm",),
    "gao2022simvp": ("simvp",),
    "hafner2023dreamerv3": ("rssm",),
    "alonso2024diamond": ("flow",),
    "micheli2023iris": ("causal",),
    "zhou2024dinowm": ("pretrained",),
    "leworldmodel": ("lewm",),
    "zhang2018lpips": ("lpips",),
    "wang2004ssim": ("ssim",),
}


def references(results: Results) -> str:
    used = {"blinking_ball" if results.track.startswith("blinking_ball") else results.track}
    for entry in results.entries:
        used |= {re.split(r"[ (]", part)[0] for part in entry.name.split("+")}
        used |= {name for name, metric in entry.metrics.items() if metric}
    keys = ["jepagym", *(key for key, names in USES.items() if used.intersection(names))]
    entries = files(__package__).joinpath("references.bib").read_text(encoding="utf-8").strip().split("\n\n")
    return "\n\n".join(entry for entry in entries if re.split("[{,]", entry)[1] in keys) + "\n"
