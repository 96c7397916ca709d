"""The build hook that compiles flintml.jar into the package.

It compiles against the declarations in ``stubs/``, so a build needs ``javac`` and no Spark.
"""

import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class JarHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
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
