# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: auto_pickle=False, binding=True
"""The compiled core. `reference/` defines what it does; `native/` has one file for each job.

The files are included, not imported, so that the C compiler can inline across them. They are listed
in the order in which to read them.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.contextvars cimport get_value_no_default
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE, PyObject, PyObject_RichCompare
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF, Py_XINCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from cpython.weakref cimport PyWeakref_NewRef
from libc.math cimport fabs, isfinite, isnormal, pow as c_pow, signbit, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memcmp, memcpy, memmove, memset
from numpy cimport npy_intp

import math
import operator
import threading
import weakref

import numpy as np

cnp.import_array()
cnp.import_ufunc()

include "native/vectors_header.pxi"

CHECKSUM = source_checksum()

__all__ = """
ArrayFields CallFields Exits LogSteps Masking Mirror Node Nodes Operators PlainTape PlanFields
ProxyFields Role Skeleton SpecFields StorageFields Table Template TensorFields ThreadFields
TraceSteps apply as_function bind_array_operators bind_operator find_call has_kernel hooks
interpreted_ops make_spec new_tensor remembering saving step_count sweep update_variable
set_threads take_review vectors holders meets_arrays
""".split()

include "native/memory.pxi"
include "native/plumbing.pxi"
include "native/calls.pxi"
include "native/steps.pxi"
include "native/values.pxi"
include "native/tensors.pxi"
include "native/streams.pxi"
include "native/tapes.pxi"
include "native/exits.pxi"
include "native/dispatch.pxi"
include "native/recent.pxi"
include "native/templates.pxi"
include "native/resizing.pxi"
include "native/scalars.pxi"
include "native/skeletons.pxi"
include "native/sweep.pxi"
include "native/loop.pxi"
include "native/kernels.pxi"
include "native/shapes.pxi"
include "native/sized_calls.pxi"
include "native/views.pxi"
include "native/inner_loops.pxi"
include "native/reductions.pxi"
include "native/formulas.pxi"
include "native/products.pxi"
include "native/factorizations.pxi"
include "native/moves.pxi"
include "native/vectors.pxi"
include "native/shortcuts.pxi"

# `autotape.numpy`'s arrays. These are all shortcuts: each does what Python would, or declines.
include "native/arrays/handles.pxi"
include "native/arrays/plain.pxi"
include "native/arrays/numbers.pxi"
include "native/arrays/python_functions.pxi"
include "native/arrays/operands.pxi"
include "native/arrays/windows.pxi"
include "native/arrays/items.pxi"
include "native/arrays/masks.pxi"
include "native/arrays/traced_functions.pxi"
include "native/arrays/mirrors.pxi"
include "native/arrays/orders.pxi"
include "native/arrays/operators.pxi"
include "native/arrays/entries.pxi"
