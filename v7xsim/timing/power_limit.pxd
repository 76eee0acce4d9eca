cimport cython
from v7xsim.metrics cimport packing
from v7xsim.metrics.cost cimport Cost

cdef Py_ssize_t _ENERGY, _LOGIC, _BUSY, _SLACK, _FIRST_LOSS, _MOST_ROUNDS
cdef double _PRECISION

cdef class Throttle:
    cdef public double clock, lost_ps, logic_change_j, busy_change_j, pause_ps

cdef class PowerLimit:
    cdef object _hardware, _power, _entries, _chips, _rows
    cdef list _periods, _values
    cdef double _busy_j_per_ps
    cdef readonly double usual_ps_per_j
    cdef long long _lost, _paused, _logic, _busy, _deficit

    cpdef double energy_j(self, Cost cost)
    @cython.locals(
        found=Throttle, index=Py_ssize_t, fast=double, slow=double, fast_loss_ps=double, slow_loss_ps=double,
        fast_excess_ps=double, slow_excess_ps=double, left_ps=double,
    )
    cpdef Throttle throttle(self, Cost cost, double credit_ps, double ps_per_j)
    cpdef apply(self, Cost cost, Throttle throttle, double slowed_share)
    @cython.locals(share=double)
    cdef Throttle _at(self, double period, double loss_ps, double logic_j, double busy_j, double slack_ps)
    cdef double _excess_change_ps(self, Throttle throttle, double ps_per_j)
    @cython.locals(values=list)
    cdef double _sum(self, Cost cost, Py_ssize_t which)

cdef class Governor:
    cdef object _env
    cdef PowerLimit _limit
    cdef double _window_ps, _ps_per_j, _paid_until_ps
    cdef public double booked_start_ps
    cdef readonly bint is_at_limit

    cpdef bint is_over_limit(self, Cost cost)
    @cython.locals(throttle=Throttle, is_over=bint)
    cpdef govern(self, Cost cost, long long steps, double slowed_share)
    @cython.locals(now_ps=double)
    cpdef Throttle choose(self, Cost cost)
