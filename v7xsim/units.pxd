# What compiled modules get for `round` and `as_float`. With no class here, `units.py` stays interpreted.

from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_FromDouble
from libc.math cimport rint

cdef inline round(double value):
    return PyLong_FromDouble(rint(value))

cdef inline double as_float(value) except? -1:
    cdef int overflows = 1
    cdef long long whole = PyLong_AsLongLongAndOverflow(value, &overflows) if type(value) is int else 0
    return <double> value if overflows else <double> whole
