cimport cython
from v7xsim.hardware.flow cimport Flow
from v7xsim.hardware.fluid cimport Fluid
from v7xsim.metrics.cost cimport Cost
from v7xsim.timing.sharing cimport SharedWork, Transfer
from v7xsim.units cimport round

cdef double _ROUNDING_PS

cdef class CompetingStep(SharedWork):
    cdef readonly Cost cost
    cdef readonly bint has_met_kv
    cdef bint _began_with_rival
    cdef object _task, _traffic, _outline, _origin_ps, _end_if_alone
    cdef Fluid _fluid
    cdef Flow _averaged
    cdef double _links_busy_ps, _stretch_end_ps

    cpdef double done_ps(self)
    cpdef double links_busy_ps(self)
    cpdef double most_delay_ps(self, SharedWork other)
    cpdef meet(self, SharedWork rival)
    cdef bint _has_rival_step(self)
    cdef _note_arrival(self, needed_ps)
    cdef _reach(self, double done_ps)
