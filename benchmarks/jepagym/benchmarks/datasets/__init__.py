"""Reading and writing data on disk."""
