"""Sweeps: a grid of runs as jobs, where they are run, and the table and plot that they end in."""
