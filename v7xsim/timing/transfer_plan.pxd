cimport cython
from v7xsim.metrics.timeline cimport Timeline

cdef class TransferPlan:
    cdef readonly object load
    cdef readonly double latency_ps, moved_bytes
    cdef object _bank_bytes, _counters, _metrics
    cdef list _columns
    cdef Timeline _timeline
    cdef double _uncounted

    @cython.locals(column="long long", size_bytes=double)
    cpdef count(self, double start_ps, double end_ps, double scale)
