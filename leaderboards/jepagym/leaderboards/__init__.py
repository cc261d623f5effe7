"""The formats of results and submissions, and the tables and site that rank them. No torch is imported here."""

__all__: list[str] = []
