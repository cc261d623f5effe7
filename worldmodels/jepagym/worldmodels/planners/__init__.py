"""Planners, by name. Each factory takes `spec` and a `config` of its own; listing them imports no torch."""

PLANNERS = {
    "search": "jepagym.worldmodels.planners.search:Search",
    "cem": "jepagym.worldmodels.planners.cem:CEM",
}
