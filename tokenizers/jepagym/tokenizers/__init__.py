"""Tokenizers, by name. Each factory takes `spec` and `config`; listing them imports no torch."""

__all__: list[str] = []

TOKENIZERS = {
    "discrete_jepa": "jepagym.tokenizers.discrete_jepa:DiscreteJEPA",
    "ijepa": "jepagym.tokenizers.ijepa:IJEPA",
    "lifs_jepa": "jepagym.tokenizers.lifs_jepa:LIFSJEPA",
}

CONTROLS = {
    "vqvae": "jepagym.tokenizers.controls:VQVAE",
    "ijepa_kmeans": "jepagym.tokenizers.ijepa_kmeans:IJEPAKMeans",
    "lifs_baseline": "jepagym.tokenizers.ijepa:IJEPA",  # the presets give it `lifs_jepa`'s projector and loss
    "random": "jepagym.tokenizers.controls:Untrained",
}

# These give one vector an image, and so run on the image tracks only.
TWO_VIEW = {
    "two_view_jepa": "jepagym.tokenizers.two_view:TwoViewJEPA",
    "two_view_lifs_jepa": "jepagym.tokenizers.two_view:TwoViewLIFSJEPA",
}
