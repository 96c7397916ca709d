"""UMAP: ranks find the neighbors, a library lays them out, and a kernel places new rows."""
