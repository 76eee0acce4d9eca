cimport cython

cdef class _Hole:
    cdef double offset, size_bytes

cdef class Extents:
    cdef public double free_bytes, worst_fragmentation
    cdef list _holes

    @cython.locals(hole=_Hole)
    cpdef bint fits(self, double size_bytes)
    @cython.locals(hole=_Hole, best=_Hole)
    cpdef double take(self, double size_bytes)
    @cython.locals(hole=_Hole, before=_Hole, after=_Hole, index=Py_ssize_t, end=Py_ssize_t, middle=Py_ssize_t)
    cpdef give_back(self, double offset, double size_bytes)
    @cython.locals(hole=_Hole, largest_bytes=double)
    cdef _note_fragmentation(self)
