cimport cython

cdef class Agenda:
    cdef list _steps
    cdef dict _entries
    cdef public long long next_step

    @cython.locals(entries=list)
    cpdef add(self, step, entry)
    cpdef list pop_until(self, long long step)
