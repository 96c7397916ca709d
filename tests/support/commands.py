"""Runs the ``flintml`` command as a user would."""

import os
import subprocess
import sys
from pathlib import Path

FLINTML = [str(Path(sys.executable).with_name("flintml"))]


def run(command, cwd, **environment):
    """``None`` removes an environment variable."""
    merged = {**os.environ, **environment}
    env = {name: str(value) for name, value in merged.items() if value is not None}
    command = list(map(str, command))
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)


def fit_lines(text):
    """What was logged for each fit, without its seconds."""
    lines = [line for line in text.splitlines() if line.startswith("flintml: ")]
    fits = [line for line in lines if " flintml" in line or "MLlib" in line]
    return [line.removeprefix("flintml: ").partition(" (")[0] for line in fits]
