"""lowbeam.h, for ctypes."""

import ctypes as c

import numpy as np

OK, ERROR, MISMATCH, INTERRUPTED = range(4)
DTYPES = {5: np.int64, 8: np.float32}
Shape = c.c_int64 * 16


class Tensor(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("dtype", c.c_int32), ("rank", c.c_int32), ("shape", Shape)),
        *(("strides", c.POINTER(c.c_int64)), ("capacity", c.c_size_t), ("owner", c.c_void_p)),
    )

    @staticmethod
    def of(array, **changes):
        code = next(code for code, dtype in DTYPES.items() if dtype == array.dtype)
        strides = Shape(*(stride // array.itemsize for stride in array.strides))
        tensor = Tensor(array.ctypes.data, code, array.ndim, Shape(*array.shape), strides, array.nbytes)
        for name, value in changes.items():
            setattr(tensor, name, value)
        return tensor

    def array(self):
        element = np.ctypeslib.as_ctypes_type(DTYPES[self.dtype])
        return np.ctypeslib.as_array(c.cast(self.data, c.POINTER(element)), self.shape[: self.rank]).copy()


class Port(c.Structure):
    _fields_ = (
        *(("name", c.c_char_p), ("type", c.c_char_p), ("dtype", c.c_int32), ("rank", c.c_int32), ("shape", Shape)),
        *(("is_written", c.c_int32), ("model_name", c.c_char_p)),
    )


class Options(c.Structure):
    _fields_ = (
        *(("size", c.c_size_t), ("device", c.c_char_p), ("weights", c.c_char_p), ("memory_limit", c.c_int64)),
        *(("threads", c.c_int32), ("allows_tf32", c.c_int32), ("partial_weights", c.c_int32)),
        *(("keep_example", c.c_int32), ("settings", c.POINTER(c.c_char_p)), ("of_a_later_release", c.c_int64)),
    )

    @staticmethod
    def of(*settings):
        return Options(c.sizeof(Options), settings=(c.c_char_p * (len(settings) + 1))(*map(str.encode, settings)))


def open_library(path):
    loaded = c.CDLL(str(path))
    loaded.lowbeam_last_error.restype = loaded.lowbeam_version.restype = c.c_char_p
    loaded.lowbeam_input.restype = loaded.lowbeam_output.restype = c.POINTER(Port)
    return loaded


class Engine:
    def __init__(self, library, handle):
        self.library, self.handle = library, handle

    def __del__(self):
        self.library.lowbeam_free(self.handle)

    def status(self, inputs, outputs, function="lowbeam_run"):
        given = (Tensor * len(inputs))(*inputs)
        return getattr(self.library, function)(
            self.handle, given, c.c_size_t(len(inputs)), outputs, c.c_size_t(len(outputs))
        )

    def __call__(self, *inputs):
        outputs = (Tensor * 1)()
        assert self.status([Tensor.of(x.numpy()) for x in inputs], outputs) == OK, self.library.lowbeam_last_error()
        result = outputs[0].array()
        self.library.lowbeam_release(outputs)
        assert (outputs[0].data, outputs[0].owner) == (None, None)
        return result
