"""The mathematics: ``fit_x(rows, comm, settings, progress)``, with no Spark.

Every rank calls the same function on its own rows. Rank 0 returns the result; others may return
None.
"""
