cimport cython
from v7xsim.metrics cimport packing
from v7xsim.metrics.cost cimport Cost

cdef class MeanWaits:
    cdef object _env, _entries, _shared, _interval_ps, _updated_ps
    cdef readonly dict of_stage
    cdef readonly object next_update_ps
    cdef list _busy_ps_of_entries

    cpdef double busy_ps(self, Cost cost)

cdef class MeanWait:
    cdef readonly MeanWaits waits
    cdef public double slowdown
    cdef long long _entry
    cdef double _busy_ps, _stretch
    cdef readonly double waited_ps

    cpdef double wait_ps(self, Cost cost)
    cpdef add_to(self, Cost cost, long long steps)
    cpdef double take_busy_share(self, double elapsed_ps)

@cython.locals(met="long long")
cpdef double mean_slowdown(long long rivals, double busy_share, double fill)
