cimport cython
from v7xsim cimport units
from v7xsim.metrics.cost cimport Cost
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Step
from v7xsim.timing.contention.runner cimport CompetingRunner
from v7xsim.timing.fast.cost cimport FastStepCost
from v7xsim.timing.fast.rare_delays cimport RareDelays
from v7xsim.timing.mean_wait cimport MeanWait
from v7xsim.timing.power_limit cimport Governor
from v7xsim.timing.sharing cimport Footprint
from v7xsim.timing.stage cimport Send, Stage
from v7xsim.units cimport round

cdef class Turn:
    cdef public Cost cost
    cdef public double operators_ps
    cdef public object time_ps, start_ps, end_ps

cdef class Passage(Step):
    cdef readonly Batch batch
    cdef readonly list turns
    cdef Py_ssize_t booked
    cdef Cost overheads
    cdef double chips_ps
    cdef public bint is_playing, after_idle
    cdef readonly object tokens, retry_ps, host_start_ps, end_ps, end

    @cython.locals(last=Turn)
    cdef ready_ps(self)
    cpdef Turn next_turn(self)

cdef class Station:
    cdef Stage _stage
    cdef Footprint _watched
    cdef object _on_transfer, free_ps

    cdef Turn foresee(self, Passage passage, start_ps, now_ps)
    cdef _watch(self, Footprint footprint)

cdef class Chips(Station):
    cdef CompetingRunner _runner
    cdef RareDelays _rare_delays
    cdef Governor _governor
    cdef object _monitor

    @cython.locals(step_cost=FastStepCost, cost=Cost, is_ahead=bint)
    cdef Turn foresee(self, Passage passage, start_ps, now_ps)
    @cython.locals(link_wait=MeanWait)
    cdef _known_until_ps(self)

cdef class Link(Station):
    @cython.locals(send=Send)
    cdef Turn foresee(self, Passage passage, start_ps, now_ps)

@cython.locals(last=Turn)
cdef double _operators_ps(Passage passage)
