"""Joint models: a file for each, with its config and its loss."""
