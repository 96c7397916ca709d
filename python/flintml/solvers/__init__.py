"""The mathematics: ``fit_x(rows, comm, settings, progress, start)``, with no Spark.

Every rank calls the same function on its own rows. Rank 0 returns a ``FitResult``; others may
return None.
"""
