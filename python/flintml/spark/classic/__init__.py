"""The back end for classic sessions, and the only part of ``spark`` that uses Py4J or RDDs."""
