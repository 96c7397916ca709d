"""The ``spark.flintml.*`` settings, read anew at each fit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from flintml.errors import InvalidParamError
from flintml.spark.resources.memory import parse_size

PREFIX = "spark.flintml."
DEVICES = ("auto", "cpu", "cuda")

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Conf:
    """The parsed settings, with durations in seconds and sizes in bytes."""

    heartbeat_timeout: float = 60.0
    timeout: float = 600.0
    arrival_timeout: float | None = None
    lock_timeout: float = math.inf
    sync_after_collective: bool = False
    max_attempts: int = 3
    checkpoint_dir: str | None = None
    checkpoint_secret: str | None = field(default=None, repr=False)
    rendezvous: str = "auto"
    port_range: range | None = None
    unencrypted_nccl: bool = False
    managed_memory: bool = False
    memory_per_rank: int | None = None
    progress: str = "auto"
    fuse_pipelines: bool = True
    # An estimator's params of the same names override these.
    device: str = "auto"
    num_workers: int | None = None
    float32_inputs: bool = False
    verbose: bool = False
    pinned: bool = False  # No setting: whether "auto" chose the device, for an earlier job.

    @property
    def nccl_optional(self) -> bool:
        """Whether ranks on GPUs may fall back to sockets."""
        return self.device == "auto" or self.pinned

    def pinned_to(self, device: str) -> "Conf":
        """These settings, for a job that must stay on the device of an earlier one."""
        return replace(self, device=device, pinned=self.nccl_optional)


def _duration(text: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]*)", text.lower())
    return float(match[1]) * _SECONDS.get(match[2], 0) or None if match else None


def _count(text: str) -> int | None:
    return int(text) or None if text.isdecimal() else None


def _ports(text: str) -> range | None:
    match = re.fullmatch(r"(\d+)\s*-\s*(\d+)", text)
    low, high = map(int, match.groups()) if match else (0, 0)
    return range(low, high + 1) if 0 < low <= high < 2**16 else None


def _choice(values: dict[str, Any]) -> tuple[Callable[[str], Any], str]:
    lowered = {name.lower(): value for name, value in values.items()}
    return lambda text: lowered.get(text.lower()), " or ".join(values)


_DURATION = _duration, "a positive duration, such as 90s or 10min"
_COUNT = _count, "a whole number of 1 or more"
_SWITCH = _choice({"true": True, "false": False})

# Each setting's parser, which gives None for bad text, and what it expects.
_SETTINGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "heartbeatTimeout": _DURATION,
    "timeout": _DURATION,
    "arrivalTimeout": _DURATION,
    "lockTimeout": (
        lambda text: math.inf if text.lower() == "off" else _duration(text),
        "off, or " + _DURATION[1],
    ),
    "syncAfterCollective": _SWITCH,
    "maxAttempts": _COUNT,
    "checkpointDir": (lambda text: None if text.startswith("~") else text, "a path without ~"),
    "checkpointSecret": (lambda text: text or None, "some text"),
    "rendezvous": _choice({name: name for name in ("auto", "driver", "allGather")}),
    "portRange": (_ports, "two ports, such as 40000-40100"),
    "unencryptedNccl": _SWITCH,
    "managedMemory": _SWITCH,
    "memoryPerRank": (lambda text: parse_size(text) or None, "a positive size, such as 512m or 4g"),
    "progress": _choice(
        {name: name for name in ("auto", "bar", "log", "off")} | {"true": "auto", "false": "off"}
    ),
    "fusePipelines": _SWITCH,
    "device": _choice({name: name for name in DEVICES}),
    "numWorkers": _COUNT,
    "float32Inputs": _SWITCH,
    "verbose": _SWITCH,
}
KEYS = [PREFIX + name for name in _SETTINGS]


def read_setting(spark: SparkSession, key: str, *default: str) -> str | None:
    """A session's setting, or None if the server will not tell it."""
    try:
        return spark.conf.get(key, *default)
    except PySparkException:
        return None


def parse_conf(settings: dict[str, str]) -> Conf:
    """Parse ``spark.flintml.*`` keys and their texts. An unknown key or a bad value is an error."""
    values = {}
    for key, text in settings.items():
        name = key.removeprefix(PREFIX)
        if name not in _SETTINGS:
            raise InvalidParamError(
                f"{key} is not supported. Unset it, or use one of: {', '.join(_SETTINGS)}."
            )
        parse, expected = _SETTINGS[name]
        if (value := parse(text.strip())) is None:
            raise InvalidParamError(f"{key} must be {expected}, but is {text!r}.")
        values[re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)] = value
    return Conf(**values)
