"""Reads the doctor's text."""

import re


def flat(diagnosis):
    return " ".join(str(diagnosis).split())


def assert_healthy_on_two_executors(text):
    assert re.search(r"executor 0 on \S+, 1 on \S+ ok versions Python 3\.\d+.*, Java \d+", text)
    assert re.search(r"ok all-reduce 2 cpu rank\(s\) over sockets: 8 bytes in [\d.]+ ms", text)
    assert "ok jar" in text and "ok BLAS" in text and "Fits run on cpu" in text
    assert re.search("ok kernels precompiled for|note kernels First fits are slow", text)
    assert text.endswith("0 problem(s), 0 warning(s)")
