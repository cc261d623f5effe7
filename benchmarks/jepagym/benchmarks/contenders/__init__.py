"""Whatever is scored: staged pipelines, joint methods, and models that come ready. Listing them imports no torch."""

from jepagym.tokenizers import CONTROLS, TOKENIZERS

SEQUENCE_TOKENIZERS = (
    TOKENIZERS
    | CONTROLS
    | {
        "pretrained": f"{__name__}.pretrained:Pretrained",
        "true_factors": f"{__name__}.true_factors:TrueFactors",
    }
)
