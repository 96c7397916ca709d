"""The machine code (SASS) of our kernels, from NVRTC and nvdisasm. Neither needs a GPU.

pick = disassemble(Unit("nearest_dense", "float32", False).source(), "sm_75")["pick"]
assert not any(is_float64(line) for loop in pick.innermost_loops() for line in loop)
"""

import ctypes
import functools
import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.compute.cuda.devices import REAL_GPU

ARCHITECTURES = ("sm_75", "sm_80", "sm_89", "sm_90")  # T4; A100; L4; H100


class CompileError(Exception):
    """NVRTC gave an error or a warning."""


class Instruction(NamedTuple):
    predicate: str  # such as "@!P0", or empty
    opcode: str  # with its modifiers, such as "ATOMS.CAST.SPIN.64"
    operands: str


def is_float64(instruction):
    """Whether it runs on the float64 units: arithmetic, a comparison or a conversion."""
    return bool(re.match(r"D(ADD|MUL|FMA|SETP|MNMX|MMA)|.*\.F64|MUFU\.\w+64H", instruction.opcode))


def is_compare_and_swap(instruction):
    return bool(re.match(r"ATOM\w*(\.\w+)*\.CAS", instruction.opcode))


class Sass:
    """One kernel's instructions."""

    def __init__(self, text):
        self.text = text
        self.instructions, self._labels = [], {}
        for line in text.splitlines():
            if label := re.fullmatch(r"(\S+):", line):
                self._labels[label[1]] = len(self.instructions)
            elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(@\S+)?\s*([\w.]+)\s*(.*?)\s*;", line):
                self.instructions.append(Instruction(*found.groups("")))

    def loops(self):
        """Each loop's instructions, with those of the loops inside it."""
        return [self._listed(body) for body in self._bodies]

    def innermost_loops(self):
        bodies = self._bodies
        return [self._listed(body) for body in bodies if not any(other < body for other in bodies)]

    def _listed(self, body):
        return [self.instructions[at] for at in sorted(body)]

    @functools.cached_property
    def _bodies(self):
        """Natural loops. The compiler moves rare paths away, so a loop is no run of addresses."""
        before = {at: [] for at in _reach([0], self._successors)}
        for at in before:
            for following in self._successors(at):
                before[following].append(at)
        bodies = []
        for head in sorted(before.keys() & self._labels.values()):
            body = set()
            for tail in before[head]:
                behind = _reach([tail], lambda at, head=head: () if at == head else before[at])
                if 0 not in behind - {head}:  # Every way to the tail leads through the head.
                    body |= behind
            bodies += [body] if body else []
        return bodies

    def _successors(self, at):
        predicate, opcode, operands = self.instructions[at]
        name = opcode.partition(".")[0]
        named = re.findall(r"[.$][\w.$]+", operands) if name in ("BRA", "BRX", "CALL") else []
        targets = [self._labels[label] for label in named if label in self._labels]
        leaves = name in ("EXIT", "RET", "BRX") or (name == "BRA" and operands.startswith("`"))
        following = [] if leaves and not predicate else [at + 1]
        return [place for place in targets + following if place < len(self.instructions)]


def _reach(starts, neighbors):
    seen, waiting = set(starts), list(starts)
    while waiting:
        fresh = set(neighbors(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


@functools.cache
def disassemble(source, architecture):
    """Each kernel's ``Sass``, by name."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compile_for(source, architecture))
        file.flush()
        text = subprocess.check_output([_find("nvdisasm"), "--print-code", file.name], text=True)
    parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return {name: Sass(code) for name, code in zip(parts[1::2], parts[2::2], strict=True)}


@functools.cache
def compile_for(source, architecture):
    """The cubin, with the options that CuPy gives a RawModule."""
    nvrtc, program, size = _load_nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    try:
        unused = b"--diag-suppress=177"  # No module needs all that the headers declare.
        options = [f"--gpu-architecture={architecture}".encode(), b"-ftz=true", unused]
        failed = nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))
        nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
        if failed or log.value:
            raise CompileError(log.value.decode())
        nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
        nvrtc.nvrtcGetCUBIN(program, cubin := ctypes.create_string_buffer(size.value))
        return cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _load_nvrtc():
    library = _find("libnvrtc.so.*")
    ctypes.CDLL(str(next(library.parent.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(library))


def _find(pattern):
    """A file in one of NVIDIA's wheels."""
    if REAL_GPU:
        pytest.skip("it needs no GPU, but wheels that a GPU machine may lack")
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    return next(file for folder in folders for file in Path(folder).rglob(pattern))
