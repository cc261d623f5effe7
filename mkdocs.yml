# Zensical builds the manual from this file: `make docs`.
site_name: jepagym
site_description: A benchmark suite and gym for world models
site_dir: site/manual
use_directory_urls: false
strict: true
exclude_docs: |
  hooks.py
  tables.py
  __pycache__/
  theme/

theme:
  variant: classic
  custom_dir: docs/theme
  font: false  # so that no page asks another host for anything
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: indigo
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo

plugins:
  - search: {separator: '[\s\-.,:=`()\[\]]+'}  # so that each part of a key or a flag is a word

extra_css: [manual.css]

markdown_extensions:
  - docs.hooks:FromCode
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

# docs/hooks.py writes the pages under generated/ from the code.
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - How to:
      - Get a model's profile: how-to/profile.md
      - Train your own network: how-to/methods.md
      - Score a trained model: how-to/predictions.md
      - Bring a tokenizer or world model: how-to/tokens.md
      - Bring your own objective: how-to/objective.md
      - Bring a world: how-to/worlds.md
      - Bring data: how-to/data.md
      - Find out why a model fails: how-to/diagnose.md
      - Does my model remember?: how-to/memory.md
      - Has it learnt the law?: how-to/physics.md
      - Plan: how-to/planning.md
      - Can an agent learn inside my model?: how-to/control.md
      - Change settings: how-to/settings.md
      - Run an ablation: how-to/sweeps.md
      - Make tables and figures: how-to/tables.md
      - Submit: how-to/submit.md
      - Use several devices: how-to/clusters.md
  - Results:
      - Which family is best?: results/families.md
      - Do discrete tokens stop drift?: results/tokens.md
      - Which models can plan?: results/planning.md
      - Can an agent learn inside a model?: results/control.md
      - How long does it take?: results/speed.md
  - The papers:
      - Discrete JEPA: papers/discrete-jepa.md
      - LIFS-JEPA: papers/lifs-jepa.md
      - Repair regimes: papers/repair.md
  - Reference:
      - Commands: generated/commands.md
      - Settings: generated/settings.md
      - Python interfaces: generated/interfaces.md
      - Tracks, metrics and names: generated/glossary.md
      - Examples: generated/examples.md
      - Sequence protocol: reference/protocol.md
      - Memory and physics: reference/memory-and-physics.md
      - Planning protocol: reference/planning.md
      - Control protocol: reference/control.md
      - Image tracks: reference/pretraining.md
      - Repair tracks: reference/repair.md
      - Models and presets: reference/models.md
      - Departures from the papers: reference/departures.md
      - Gymnasium environments: reference/environments.md
      - Data formats: reference/formats.md
      - A run's files: reference/runs.md
      - Submissions: reference/submissions.md
      - Architecture: reference/architecture.md
