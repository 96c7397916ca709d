"""Writes the function through which Python calls a compiled kernel.

It checks the arguments' types, runs the kernel without the GIL, and converts the result. It uses
only CPython's stable ABI and what NumPy 1 and 2 have in common, so one wheel serves every version.
"""

import types as python_types
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from flintml.compute.array_types import ArrayType
from flintml.compute.cpu.aot.loader import CONSTANTS
from flintml.compute.cpu.signatures import SCALARS, TupleType, ValueType

_BYTE, _INT, _WORD, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER, _VOID = cgutils.voidptr_t, ir.VoidType()
_NULL = _POINTER(None)
_NUMPY_API, _RAISE = CONSTANTS[:2]

# Offsets in PyObject, PyArrayObject and PyArray_Descr.
_CLASS = 8
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 16, 24, 32, 40, 56, 64
_BYTE_ORDER, _TYPE_NUMBER = 26, 28
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_NEW_ARRAY, _SET_BASE = 93, 282  # in NumPy's table of functions

_NUMBA_SCALARS = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    np.uint64: types.uint64,
    np.float32: types.float32,
    python_types.NoneType: types.none,
}


def numba_type(kind: ValueType) -> Any:
    if isinstance(kind, ArrayType):
        dtype = from_dtype(np.dtype(kind.dtype))
        return types.Array(
            dtype, kind.ndim, "A" if kind.strided else "C", readonly=not kind.written
        )
    if isinstance(kind, TupleType):
        return types.BaseTuple.from_types([numba_type(item) for item in kind.items], kind.cls)
    return _NUMBA_SCALARS[kind]


class EntryWriter:
    """Writes ``PyObject *symbol(PyObject *constants, PyObject *arguments)`` into a module."""

    def __init__(self, context: Any, module: ir.Module, symbol: str) -> None:
        function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER] * 2), symbol)
        self._context = context
        self._constants, self._arguments = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())

    def write(self, signature: TupleType, compiled: Any) -> None:
        """Call the function that Numba's descriptor ``compiled`` describes."""
        context, builder = self._context, self._builder
        values = cgutils.unpack_tuple(builder, self._unbox(self._arguments, signature))
        callee = context.declare_function(builder.module, compiled)
        thread = self._call("PyEval_SaveThread", _POINTER)
        status, result = context.call_conv.call_function(
            builder, callee, compiled.restype, compiled.argtypes, values
        )
        self._call("PyEval_RestoreThread", _VOID, thread)
        with builder.if_then(status.is_error, likely=False):
            pickled, size = cgutils.unpack_tuple(builder, builder.load(status.excinfoptr))[:2]
            text = self._new("PyBytes_FromStringAndSize", pickled, builder.sext(size, _WORD))
            call = "PyObject_CallFunctionObjArgs"
            self._call(call, _POINTER, self._constant(_RAISE), text, _NULL, fixed=1)
            self._call("Py_DecRef", _VOID, text)
            builder.ret(_NULL)
        builder.ret(self._box(result, compiled.restype))

    def _unbox(self, value: Any, kind: ValueType) -> Any:
        builder = self._builder
        if isinstance(kind, ArrayType):
            return self._unbox_array(value, kind)
        if isinstance(kind, TupleType):
            self._require_class(value, tuple)
            self._require_equal(self._call("PyTuple_Size", _WORD, value), len(kind.items))
            items = [
                self._unbox(self._call("PyTuple_GetItem", _POINTER, value, _WORD(place)), item)
                for place, item in enumerate(kind.items)
            ]
            return self._context.make_tuple(builder, numba_type(kind), items)
        self._require_class(value, *SCALARS[kind])
        if kind is python_types.NoneType:
            return self._context.get_dummy_value()
        if kind is bool:
            return cgutils.is_true(builder, self._call("PyObject_IsTrue", _INT, value))
        if kind is int:
            number = self._call("PyLong_AsLongLong", _WORD, value)
        elif kind is np.uint64:
            number = self._call("PyLong_AsUnsignedLongLongMask", _WORD, value)
        else:
            number = self._call("PyFloat_AsDouble", _DOUBLE, value)
        with builder.if_then(cgutils.is_not_null(builder, self._call("PyErr_Occurred", _POINTER))):
            builder.ret(_NULL)
        return builder.fptrunc(number, ir.FloatType()) if kind is np.float32 else number

    def _unbox_array(self, value: Any, kind: ArrayType) -> Any:
        builder, dtype = self._builder, np.dtype(kind.dtype)
        self._require_class(value, np.ndarray)
        self._require_equal(self._field(value, _NDIM, _INT), kind.ndim)
        flags = _C_CONTIGUOUS * (not kind.strided) | _WRITEABLE * kind.written
        self._require_equal(builder.and_(self._field(value, _FLAGS, _INT), _INT(flags)), flags)
        descriptor = self._field(value, _DTYPE, _POINTER)
        order = self._field(descriptor, _BYTE_ORDER, _BYTE)
        self._require_any([builder.icmp_signed("!=", order, _BYTE(ord(">")))])
        # ``long`` and ``long long`` are equal dtypes with different numbers.
        numbers = [own.num for own in map(np.dtype, np.typecodes["All"]) if own == dtype]
        number = self._field(descriptor, _TYPE_NUMBER, _INT)
        self._require_any([builder.icmp_signed("==", number, _INT(own)) for own in numbers])

        array = self._context.make_array(numba_type(kind))(self._context, builder)
        shape, strides = (
            [self._field(self._field(value, at, _POINTER), 8 * i, _WORD) for i in range(kind.ndim)]
            for at in (_SHAPE, _STRIDES)
        )
        data, itemsize = self._field(value, _DATA, array.data.type), _WORD(dtype.itemsize)
        populate_array(array, data, shape, strides, itemsize, meminfo=None)
        return array._getvalue()

    def _box(self, value: Any, kind: Any) -> Any:
        context, builder = self._context, self._builder
        if isinstance(kind, types.Array):
            return self._box_array(value, kind)
        if isinstance(kind, types.Tuple | types.UniTuple):
            boxed = self._new("PyTuple_New", _WORD(len(kind)))
            for place, item in enumerate(kind):
                own = self._box(builder.extract_value(value, place), item)
                self._call("PyTuple_SetItem", _INT, boxed, _WORD(place), own)
            return boxed
        if kind == types.none:
            return self._retained(self._constant(None))
        if isinstance(kind, types.Boolean):
            return self._new("PyBool_FromLong", builder.zext(value, _WORD))
        if isinstance(kind, types.Float):
            return self._new("PyFloat_FromDouble", context.cast(builder, value, kind, types.double))
        if kind in types.integer_domain:
            name = "PyLong_FromLongLong" if kind.signed else "PyLong_FromUnsignedLongLong"
            return self._new(name, context.cast(builder, value, kind, types.int64))
        raise TypeError(f"A kernel cannot return {kind}, but only arrays, numbers and tuples.")

    def _box_array(self, value: Any, kind: Any) -> Any:
        builder = self._builder
        array = self._context.make_array(kind)(self._context, builder, value)
        table = self._call("PyCapsule_GetPointer", _POINTER, self._constant(_NUMPY_API), _NULL)
        shape, strides = map(array._get_ptr_by_name, ("shape", "strides"))
        boxed = self._new(
            self._field(table, 8 * _NEW_ARRAY, _POINTER),
            *(self._constant(np.ndarray), _INT(kind.ndim), shape),
            *(_INT(np.dtype(str(kind.dtype)).num), strides, array.data),
            *(_INT(0), _INT(_WRITEABLE * kind.mutable), _NULL),
        )
        base = cgutils.alloca_once(builder, _POINTER)
        with builder.if_else(cgutils.is_null(builder, array.meminfo)) as (borrowed, allocated):
            with borrowed:
                builder.store(self._retained(self._arguments), base)
            with allocated:
                destructor = ir.FunctionType(_VOID, [_POINTER])
                release = cgutils.get_or_insert_function(
                    builder.module, destructor, "release_capsule"
                )
                builder.store(self._new("PyCapsule_New", array.meminfo, _NULL, release), base)
        self._call(self._field(table, 8 * _SET_BASE, _POINTER), _INT, boxed, builder.load(base))
        return boxed

    def _require_class(self, value: Any, *classes: type) -> None:
        own = self._field(value, _CLASS, _POINTER)
        tests = (self._call("PyType_IsSubtype", _INT, own, self._constant(c)) for c in classes)
        self._require_any([cgutils.is_true(self._builder, test) for test in tests])

    def _require_equal(self, value: Any, wanted: int) -> None:
        self._require_any([self._builder.icmp_signed("==", value, value.type(wanted))])

    def _require_any(self, conditions: list[Any]) -> None:
        builder, met = self._builder, cgutils.false_bit
        for condition in conditions:
            met = builder.or_(met, condition)
        with builder.if_then(builder.not_(met), likely=False):
            builder.ret(self._retained(self._constant(NotImplemented)))

    def _field(self, address: Any, offset: int, kind: Any) -> Any:
        builder = self._builder
        return builder.load(
            builder.bitcast(builder.gep(address, [_WORD(offset)]), kind.as_pointer())
        )

    def _constant(self, value: Any) -> Any:
        place = next(place for place, own in enumerate(CONSTANTS) if own is value)
        return self._call("PyTuple_GetItem", _POINTER, self._constants, _WORD(place))

    def _retained(self, value: Any) -> Any:
        self._call("Py_IncRef", _VOID, value)
        return value

    def _new(self, function: Any, *arguments: Any) -> Any:
        """Call a function that makes an object, and pass its failure on."""
        made = self._call(function, _POINTER, *arguments)
        with self._builder.if_then(cgutils.is_null(self._builder, made), likely=False):
            self._builder.ret(_NULL)
        return made

    def _call(self, function: Any, result: Any, *arguments: Any, fixed: int | None = None) -> Any:
        """Call a C function by name or address. A variadic one has ``fixed`` parameters."""
        parameters = [argument.type for argument in arguments[:fixed]]
        kind = ir.FunctionType(result, parameters, var_arg=fixed is not None)
        if isinstance(function, str):
            callee = cgutils.get_or_insert_function(self._builder.module, kind, function)
        else:
            callee = self._builder.bitcast(function, kind.as_pointer())
        return self._builder.call(callee, arguments)
