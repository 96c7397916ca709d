"""Turns a process's facts into findings."""

from collections.abc import Iterator

from flintml.cli.doctor.findings import Finding, Status
from flintml.cli.doctor.probe import Facts

# How many leading parts of a version must be the driver's, and how bad it is if they are not.
_AGREEMENT: dict[str, tuple[int | None, Status]] = {
    "flintml": (None, "problem"),
    "pyspark": (2, "problem"),
    "NumPy": (1, "warning"),
    "Java": (1, "warning"),
}


def driver_findings(facts: Facts) -> Iterator[Finding]:
    """The findings about the driver's process."""
    yield Finding("ok", "versions", _versions(facts))
    if "unusable" in facts:
        yield _unusable(facts)
    else:
        yield _blas(facts)
        yield _kernels(facts["kernels"])


def executor_findings(facts: Facts, driver: Facts, no_gpu: Status) -> Iterator[Finding]:
    """The findings about one executor, compared with the driver.

    ``no_gpu`` is how bad it is to have no GPU. Python's version is not compared, since Spark itself
    refuses another.
    """
    differences = list(_differences(facts["versions"], driver["versions"]))
    yield Finding(
        "note" if differences or "unusable" in facts else "ok", "versions", _versions(facts)
    )
    yield from differences
    if "unusable" in facts:
        yield _unusable(facts)
        return
    yield _blas(facts)
    yield _kernels(facts["kernels"])
    yield from dict.fromkeys(_gpus(facts["gpus"], no_gpu))


def _versions(facts: Facts) -> str:
    versions = facts["versions"].items()
    return ", ".join(f"{name} {version}" if version else f"no {name}" for name, version in versions)


def _differences(versions: Facts, drivers: Facts) -> Iterator[Finding]:
    for name, (parts, status) in _AGREEMENT.items():
        here, there = versions[name], drivers[name]
        if here and there and here.split(".")[:parts] != there.split(".")[:parts]:
            text = f"{here} here, but {there} on the driver. Install the same on both."
            yield Finding(status, name, text)


def _unusable(facts: Facts) -> Finding:
    return Finding(
        "problem",
        "flintml",
        f"{facts['python']} cannot import flintml ({facts['unusable']}). Install it there with "
        "its dependencies, or point PYSPARK_PYTHON at a Python that has it.",
    )


def _blas(facts: Facts) -> Finding:
    if not (pools := facts["blas"]):
        text = "None was recognised. If fits on CPUs are slow, install NumPy and SciPy from PyPI."
        return Finding("note", "BLAS", text)
    names = sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})
    threads = max(pool["num_threads"] for pool in pools)
    text = f"{', '.join(names)}, with {threads} thread(s)"
    if threads <= facts.get("cpus", threads):
        return Finding("ok", "BLAS", text)
    return Finding(
        "warning",
        "BLAS",
        f"{text} in a task of {facts['cpus']} core(s), so tasks fight for cores. Unset "
        "OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and MKL_NUM_THREADS, or raise spark.task.cpus.",
    )


def _kernels(code: Facts) -> Finding:
    if code["obstacle"] is None:
        return Finding("ok", "kernels", f"precompiled for {code['target']}")
    return Finding(
        "note",
        "kernels",
        f"First fits are slow, since they compile: {code['obstacle']}. A wheel that was built on "
        "x86-64 Linux has the kernels for that platform.",
    )


def _gpus(gpus: dict[int | None, Facts], no_gpu: Status) -> Iterator[Finding]:
    for index in sorted(gpus, key=str):
        gpu = gpus[index]
        topic = "GPU" if index is None else f"GPU {index}"
        if "error" in gpu:
            yield Finding(no_gpu if index is None else "problem", topic, gpu["error"])
        elif "unassigned" in gpu:
            yield Finding(
                "warning",
                topic,
                "Not tested, and transform cannot use it: this executor sees GPUs that are not "
                "its own, and Spark assigns tasks none. Set spark.task.resource.gpu.amount.",
            )
        else:
            free, total = (size / 2**30 for size in gpu["memory"])
            text = f"{gpu['name']}, {free:.0f} of {total:.0f} GiB free, CuPy {gpu['cupy']}"
            yield Finding("ok", topic, f"{text}, kernels agree with the CPU's")
    for gpu in gpus.values():
        if "nccl" in gpu:
            yield Finding("ok", "NCCL", gpu["nccl"])
        elif "no nccl" in gpu:
            yield Finding("warning", "NCCL", f"Ranks will use slower sockets. {gpu['no nccl']}")
