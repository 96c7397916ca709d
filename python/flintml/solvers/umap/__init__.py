"""UMAP: ranks find the neighbours, a library lays them out, and a kernel places new rows."""
