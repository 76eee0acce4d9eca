cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.speedups.fast_forward cimport FastForward, Line, round

cdef class _Underway:
    cdef Batch batch
    cdef Line line
    cdef Cost overheads
    cdef object end
    cdef long long steps

    cdef end_ps(self, long long steps)

cdef class OpenEnded(FastForward):
    cdef _Underway _underway

    @cython.locals(steps="long long")
    cpdef interrupt(self)
    cdef _repeat(self, Batch batch, long long most)
    cdef _end_after(self, _Underway underway, long long steps)
    @cython.locals(underway=_Underway)
    cpdef _end(self, timeout)
