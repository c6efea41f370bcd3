"""Hands NumPy arrays over by DLPack, takes gradients, and reads them back with no copy.

Usage: exchange.py LIBRARY
"""

import ctypes
import sys
import weakref
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p, py_object, pythonapi

import numpy as np

library = ctypes.CDLL(sys.argv[1])
pythonapi.PyCapsule_GetPointer.restype = c_void_p
pythonapi.PyCapsule_New.restype = py_object
NONE = c_uint64(0)
# A capsule keeps a pointer to its name, so the names stay here.
NAMES = {"": b"dltensor_versioned", "_legacy": b"dltensor"}
USED = {kind: b"used_" + name for kind, name in NAMES.items()}


class Config(ctypes.Structure):
    _fields_ = (
        ("handles", c_size_t),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
        ("allocate", c_void_p),
        ("release", c_void_p),
        ("user", c_void_p),
        ("device", ctypes.c_int),
        ("threads", c_size_t),
        ("reserved", c_size_t * 8),
    )


def call(name, *arguments):
    if getattr(library, "dmt_" + name)(ctx, *arguments) != 0:
        message = ctypes.create_string_buffer(256)
        library.dmt_error_message(ctx, message, c_size_t(len(message)))
        raise RuntimeError(message.value.decode())


def result(name, *arguments, kind=c_uint64):
    out = kind()
    call(name, *arguments, byref(out))
    return out


def from_numpy(array, kind):
    capsule = py_object(array.__dlpack__(max_version=None if kind else (1, 0)))
    managed = c_void_p(pythonapi.PyCapsule_GetPointer(capsule, c_char_p(NAMES[kind])))
    tensor = result("from_dlpack" + kind, managed)
    # Only now is it ours. After a refusal, the capsule still calls the deleter.
    pythonapi.PyCapsule_SetName(capsule, c_char_p(USED[kind]))
    return tensor


class Exported:
    """For np.from_dlpack, which uses the capsule at once, so it needs no destructor."""

    def __init__(self, tensor, kind):
        self.tensor, self.kind = tensor, kind

    def __dlpack__(self, **_):
        managed = result("to_dlpack" + self.kind, self.tensor, kind=c_void_p)
        return pythonapi.PyCapsule_New(managed, c_char_p(NAMES[self.kind]), None)


def address(tensor):
    return result("data", tensor, kind=c_void_p).value


def refusal(action, *arguments):
    try:
        action(*arguments)
    except RuntimeError as error:
        return str(error)
    raise AssertionError("it was not refused")


def take_gradients(kind):
    a = np.arange(6, dtype=np.float32).reshape(2, 3).T
    b = np.arange(8, dtype=np.float32).reshape(2, 4)[::-1, ::-1]
    call("scope_begin")
    x, y = from_numpy(a, kind), from_numpy(b, kind)
    for tensor, array in (x, a), (y, b):
        call("require_grad", NONE, tensor)
        back = np.from_dlpack(Exported(tensor, kind))
        assert address(tensor) == array.ctypes.data == back.ctypes.data
        assert back.strides == array.strides

    squares = result("square", result("matmul", x, y))
    call("backward", NONE, result("sum", squares, None, c_size_t(0), False), NONE, 0)
    gradients = [result("grad", NONE, tensor) for tensor in (x, y)]
    da, db = (np.from_dlpack(Exported(gradient, kind)) for gradient in gradients)
    assert [da.ctypes.data, db.ctypes.data] == [address(it) for it in gradients]

    # The arrays that NumPy holds outlive the handles.
    call("scope_end")
    np.testing.assert_array_equal(da, 2 * (a @ b) @ b.T)
    np.testing.assert_array_equal(db, 2 * a.T @ (a @ b))
    assert "exports are in use" in refusal(call, "context_destroy")
    return weakref.ref(a), weakref.ref(b)


buffer, memory = (ctypes.create_string_buffer(1 << 16) for _ in range(2))
config = Config(handles=32, memory=ctypes.addressof(memory), memory_bytes=len(memory))
ctx = c_void_p()
assert library.dmt_context_new(buffer, c_size_t(len(buffer)), byref(config), byref(ctx), None) == 0

for kind in NAMES:
    arrays = take_gradients(kind)
    call("release", NONE)  # any call frees the exports that NumPy has deleted
    assert [array() for array in arrays] == [None, None]

for dtype in ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]:
    array = np.arange(5).astype(dtype)[::-2]
    back = np.from_dlpack(Exported(result("copy", from_numpy(array, "")), ""))
    np.testing.assert_array_equal(back, array, strict=True)
del back

assert "do not nest" in refusal(from_numpy, np.broadcast_to(np.ones(3), (2, 3)), "")
assert "at least 1" in refusal(from_numpy, np.ones((2, 0)), "")
assert "no dtype" in refusal(from_numpy, np.ones(2, np.complex64), "")
frozen = from_numpy(np.frombuffer(bytes(8), np.uint8), "")
assert "read-only" in refusal(call, "fill", frozen, ctypes.c_double(1))
assert not np.from_dlpack(Exported(frozen, "")).flags.writeable
call("context_destroy")
