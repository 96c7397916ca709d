"""Compiles one signature of a kernel to object code, for several instruction sets.

Numba translates it to LLVM's IR once. LLVM then optimizes a copy for each instruction set, with the
passes that Numba would run. This uses Numba's internals, so the build pins its version.
"""

import ctypes
import functools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from numba.core import cgutils, compiler, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu_options import FastMathOptions
from numba.extending import register_jitable
from numba.np import arrayobj

from flintml.compute.cpu.aot.entry import EntryWriter, numba_type
from flintml.compute.cpu.aot.targets import Target
from flintml.compute.cpu.jit import CpuKernel, prepare_numba
from flintml.compute.cpu.signatures import TupleType


@register_jitable
def _raise_shape_mismatch(given: Any, wanted: Any) -> None:
    raise ValueError("cannot assign slice from input of different size")


def _reshape(
    context: Any, builder: Any, kind: Any, array: Any, ndim: int, shape: Any, strides: Any
) -> Any:
    """Fill in the strides of a reshaped array."""
    if kind.layout != "C":
        raise TypeError("A kernel can reshape only C-contiguous arrays.")
    stride = array.itemsize
    for axis in reversed(range(ndim)):
        builder.store(stride, cgutils.gep_inbounds(builder, strides, 0, axis))
        stride = builder.mul(stride, builder.load(cgutils.gep_inbounds(builder, shape, 0, axis)))
    return cgutils.true_bit


def compile_kernel(
    kernel: CpuKernel, signature: TupleType, symbol: str, targets: Sequence[Target]
) -> Iterator[bytes]:
    """Yield an object file for each target, which defines only ``symbol``."""
    module = _translate(kernel, signature, symbol)
    _simplify(module, _machine(targets[-1]))
    for target in targets:
        machine, copy = _machine(target), module.clone()
        builder = _pass_builder(machine)
        builder.getModulePassManager().run(copy, builder)
        code = machine.emit_object(copy)
        if lacking := [name for name in _imports(code) if not hasattr(ctypes.pythonapi, name)]:
            raise TypeError(
                f"{kernel.name} needs {', '.join(lacking)} from Numba. "
                "A kernel can use arrays, numbers and tuples, but no lists or strings."
            )
        yield code


@global_compiler_lock
def _translate(kernel: CpuKernel, signature: TupleType, symbol: str) -> Any:
    prepare_numba()
    # Numba's own versions call its C library.
    arrayobj.raise_with_shape_context = _raise_shape_mismatch
    arrayobj._attempt_nocopy_reshape = _reshape
    flags: Any = compiler.Flags()
    flags.nrt = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.fastmath = FastMathOptions(kernel.fastmath or False)
    context = registry.cpu_target.target_context.with_aot_codegen(symbol)
    library = context.codegen().create_library(symbol)
    arguments = tuple(map(numba_type, signature.items))
    compiled = compiler.compile_extra(
        context.typing_context, context, kernel.function, arguments, None, flags, {}, library
    )
    entry = library.create_ir_module("entry")
    EntryWriter(context, entry, symbol).write(signature, compiled.fndesc)
    library.add_ir_module(entry)
    library.finalize()

    module = library._final_module
    runtime = llvm.parse_assembly(Path(__file__).with_name("runtime.ll").read_text())
    runtime.triple, runtime.data_layout = module.triple, module.data_layout
    module.link_in(runtime)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol and not value.name.startswith("llvm."):
            value.linkage = "internal"
    return module


def _simplify(module: Any, machine: Any) -> None:
    """Run the passes that suit every target, among them Numba's pruning of reference counts."""
    for function in module.functions:
        if not function.is_declaration:
            builder = _pass_builder(machine)
            passes = builder.getFunctionPassManager()
            passes.add_refprune_pass()
            passes.run(function, builder)


def _pass_builder(machine: Any) -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    return llvm.create_pass_builder(machine, options)


@functools.cache
def _machine(target: Target) -> Any:
    known = llvm.get_host_cpu_features()  # It names the features that this CPU lacks, too.
    features = [f"{'+' if name in target.features else '-'}{name}" for name in known]
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu,
        features=",".join(sorted(features, reverse=True)),  # Removals come first.
        opt=3,
        reloc="static",
        codemodel="jitdefault",
        jit=True,
    )


def _imports(code: bytes) -> list[str]:
    """The undefined symbols of a 64-bit ELF file."""
    file = llvm.ObjectFileRef.from_data(code)
    sections = {section.name(): section.data() for section in file.sections() if section.size()}
    symbols = struct.iter_unpack("<IxxH16x", sections[b".symtab"])
    starts = [start for start, section in symbols if start and not section]
    return [sections[b".strtab"][start:].partition(b"\0")[0].decode() for start in starts]
