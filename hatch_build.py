"""The build hook that compiles flintml.jar and the CPU kernels into the package.

The jar compiles against ``jvm/stubs/``, so a build needs ``javac`` and no Spark. The kernels need
no C compiler. ``FLINTML_PRECOMPILE`` has patterns for the names of those to compile, or "none".
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = os.environ.get("FLINTML_PRECOMPILE", "*")
PRECOMPILES = KERNELS != "none" and (sys.platform, platform.machine()) == ("linux", "x86_64")
BUILD_NUMBA = "numba==0.68.*"  # Compiling uses its internals. The ``dev`` extra has the same pin.


class CompileHook(BuildHookInterface):
    """Compiles the jar, and for a wheel that is not editable the kernels too."""

    def dependencies(self) -> list[str]:
        return [*self.metadata.core.dependencies, BUILD_NUMBA] if PRECOMPILES else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        self._build_jar()
        if PRECOMPILES and version != "editable":
            self.app.display_info("Compiling the kernels, which takes a few minutes.")
            command = "-m", "flintml.compute.cpu.aot.build", self._scratch.name, KERNELS
            subprocess.run([sys.executable, *command], cwd=Path(self.root, "python"), check=True)
            build_data["force_include"][self._scratch.name] = "flintml/compute/cpu/aot/objects"
            build_data.update(pure_python=False, tag="py3-none-linux_x86_64")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _build_jar(self) -> None:
        jar = Path(self.root, "python/flintml/spark/classic/flintml.jar")
        jar.unlink(missing_ok=True)
        javac = find_javac()
        if javac is None:
            self.app.display_warning("No javac: building without the jar, so fits will be slower.")
        else:
            build_jar(javac, Path(self.root, "jvm"), jar)


def find_javac() -> str | None:
    home = os.environ.get("JAVA_HOME")
    javac = (home and shutil.which("javac", path=Path(home, "bin"))) or shutil.which("javac")
    # macOS ships a javac that only tells you to install Java.
    if javac and subprocess.run([javac, "-version"], capture_output=True).returncode == 0:
        return javac
    return None


def build_jar(javac: str, jvm: Path, jar: Path) -> None:
    sources = sorted((jvm / "src").rglob("*.java"))
    with tempfile.TemporaryDirectory() as classes:
        options = ["--release", "8", "-Xlint:-options", "-implicit:none", "-d", classes]
        subprocess.run([javac, *options, "-sourcepath", jvm / "stubs", *sources], check=True)
        with zipfile.ZipFile(jar, "w") as archive:
            for file in sorted(Path(classes).rglob("*.class")):
                entry = zipfile.ZipInfo(file.relative_to(classes).as_posix())
                archive.writestr(entry, file.read_bytes())
