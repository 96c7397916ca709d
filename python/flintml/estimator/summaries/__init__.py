"""Subclasses of pyspark's summaries, which compute a member when it is first read."""
