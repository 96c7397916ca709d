"""Search, DBSCAN and UMAP, each against the library that its users would otherwise take."""
