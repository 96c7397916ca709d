"""A stand-in for libnccl that moves host buffers, between processes or threads.

With ``STANDIN_NCCL_LOG`` set to a folder, each process appends ``<unix time> <function> ...`` to
``nccl-<pid>.log`` there. Where NCCL would crash or hang, the function is given as ``misuse``.

These variables, each after ``STANDIN_NCCL_``, script it:

    VERSION           the version code
    INIT_SECONDS      init stays in progress this long; likewise FINALIZE_SECONDS
    KERNEL_SECONDS    each kernel runs this long before it moves anything
    FAIL_AT           this launch (from 1, or 0 for init) ends in ERROR, by default a remote one
    ABORT_SECONDS     ncclCommAbort blocks this long; likewise DESTROY_SECONDS and POLL_SECONDS
    RANK              only this rank follows the script
"""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
COMPILE = ["gcc", "-shared", "-fPIC", "-O2", "-pthread", "-Wall", "-Wextra", "-Werror"]


@functools.cache
def build():
    """The path of the library, which is compiled once for each version of its source."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]"))))
    library = HERE / "__pycache__" / f"libnccl-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            draft = Path(folder, library.name)
            subprocess.run([*COMPILE, *HERE.glob("*.c"), "-o", draft], check=True)
            os.replace(draft, library)  # at once, as other processes may be building it too
    return library


def install(folder):
    """Return a folder that, first on PYTHONPATH, passes for NVIDIA's wheel."""
    package = Path(folder, "nvidia", "nccl")
    (package / "lib").mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").touch()
    shutil.copy(build(), package / "lib" / "libnccl.so.2")
    return Path(folder)


def read_log(folder, pid="*"):
    """Each line's words after its time, the function first."""
    paths = Path(folder).glob(f"nccl-{pid}.log")
    return [line.split()[1:] for path in paths for line in path.read_text().splitlines()]
