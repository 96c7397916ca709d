from pathlib import Path

import numpy as np
import pytest

from flintml.compute.memory.files import SpillFile


def on_disk(file):
    return Path(f"/proc/self/fd/{file._file.fileno()}").read_bytes()


@pytest.mark.parametrize("seed", range(5))
def test_any_reads_give_what_any_writes_left(tmp_path, seed):
    rng = np.random.default_rng(seed)
    file, expected = SpillFile(tmp_path, encrypted=True), np.zeros(600_000, np.uint8)
    file.grow(len(expected))
    for _ in range(100):
        start, first = rng.integers(len(expected), size=2)
        written, read = (expected[at : at + int(10 ** rng.uniform(-1, 6))] for at in (start, first))
        written[:] = rng.integers(256, size=len(written))
        file.write(int(start), written)
        np.testing.assert_array_equal(file.view(int(first), read.dtype, len(read)), read)


def test_the_same_values_never_look_the_same(tmp_path):
    file, values, looks = SpillFile(tmp_path, encrypted=True), np.arange(100.0), set()
    for _ in range(3):
        file.write(0, values)
        looks.add(on_disk(file))
    assert len(looks - {values.tobytes()}) == 3
