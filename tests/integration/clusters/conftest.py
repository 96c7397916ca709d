import sysconfig
import venv
from pathlib import Path

import pytest


@pytest.fixture
def bare_python(tmp_path):
    """A new environment that sees this one's packages, but not flintml's editable install."""
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "python"
