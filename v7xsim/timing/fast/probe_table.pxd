cimport cython
from v7xsim.metrics cimport packing

cdef class Cell:
    cdef public double x0, x1, y0, y1, a, b, c, d, split_x, split_y
    cdef public long long entry
    cdef public tuple halves

    cdef bint holds(self, double x, double y)

cdef class ProbeTable:
    cdef object _probe, _entries, _times, _x_range, _y_top, _rest_of_layer_ps
    cdef dict _probed, _roots
    cdef Cell _last, _before_last
    cdef bint _exact

    cpdef tuple at(self, double x, double y=*)
    cpdef double time_ps(self, double x, double y)
    cdef Cell _cell(self, double x, double y)
    @cython.locals(cell=Cell, x0="long long", x1="long long", y0="long long", y1="long long")
    cdef Cell _find(self, double x, double y)
