# What compiled modules get for `round` if they ask for it. With no class here, `units.py` stays interpreted.

from cpython.long cimport PyLong_FromDouble
from libc.math cimport rint

cdef inline round(double value):
    return PyLong_FromDouble(rint(value))
