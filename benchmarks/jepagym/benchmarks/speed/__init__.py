"""Speed benchmarks: `python -m jepagym.benchmarks.speed`. Each figure has a plain baseline from the same run."""
