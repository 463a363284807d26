"""The C API's DLPack against NumPy's, through ctypes."""

import ctypes
import gc
import sys
import weakref
from ctypes import byref, c_char_p, c_size_t, c_void_p, py_object, pythonapi
from pathlib import Path

import headrace
import numpy as np
import pytest
from support import eventually

SUFFIX = "dylib" if sys.platform == "darwin" else "so"
FILE = Path(headrace.__file__).parents[2] / "lib" / f"libheadrace_c.{SUFFIX}"
library = ctypes.CDLL(FILE)
pythonapi.PyCapsule_GetPointer.restype = c_void_p
pythonapi.PyCapsule_New.restype = py_object
FORMS = [("dlpack", b"dltensor_versioned", (1, 0)), ("unversioned_dlpack", b"dltensor", None)]


def call(name, *arguments):
    function = library[name]
    function.restype = c_void_p
    assert function(*arguments) is None


def test_the_library_has_the_version_of_the_package():
    library.hr_version.restype = c_char_p
    assert library.hr_version().decode() == headrace.__version__


@pytest.mark.parametrize(("form", "name", "version"), FORMS)
def test_an_array_of_numpy_goes_in_and_out_with_no_copy(form, name, version):
    array = np.arange(6, dtype=np.int16).reshape(2, 3).copy()
    alive = weakref.ref(array)
    capsule = py_object(array.__dlpack__(max_version=version))
    source = c_void_p(pythonapi.PyCapsule_GetPointer(capsule, name))
    tensor, data, size, exported = c_void_p(), c_void_p(), c_size_t(), c_void_p()
    call(f"hr_tensor_from_{form}", source, None, byref(tensor))
    used = b"used_" + name
    pythonapi.PyCapsule_SetName(capsule, used)
    call("hr_tensor_data", tensor, byref(data), byref(size))
    assert (data.value, size.value) == (array.ctypes.data, 12)

    call(f"hr_tensor_to_{form}", tensor, byref(exported))
    assert library.hr_release(tensor) == 0

    class Producer:
        def __dlpack__(self, **_):
            return pythonapi.PyCapsule_New(exported, name, None)

    back = np.from_dlpack(Producer())
    assert back.dtype == np.int16 and back.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert np.shares_memory(back, array)
    del array, capsule
    assert alive() is not None
    del back
    gc.collect()
    assert eventually(lambda: alive() is None)
