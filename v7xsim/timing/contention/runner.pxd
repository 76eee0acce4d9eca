cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.timing.contention.step cimport CompetingStep
from v7xsim.timing.fast.runner cimport FastRunnerBase
from v7xsim.timing.sharing cimport Footprint
from v7xsim.units cimport round

cdef class CompetingRunner(FastRunnerBase):
    cdef readonly Footprint footprint
    cdef Footprint _footprint_with_banks
    cdef object _traffic

    @cython.locals(step=CompetingStep)
    cpdef CompetingStep begin_shared(self, BatchShape shape, Cost cost, start_ps, double alone_ps, bint has_copies)
