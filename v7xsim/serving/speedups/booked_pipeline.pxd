cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Executor, Step
from v7xsim.timing.contention.runner cimport CompetingRunner
from v7xsim.timing.fast.cost cimport FastStepCost
from v7xsim.timing.fast.rare_delays cimport RareDelays
from v7xsim.timing.mean_wait cimport MeanWait
from v7xsim.timing.power_limit cimport Governor
from v7xsim.timing.stage cimport Send
from v7xsim.units cimport round

cdef class _Timetable:
    cdef readonly object stage
    cdef CompetingRunner runner
    cdef object sends, chips_free_ps, sender_free_ps
    cdef RareDelays rare_delays
    cdef Governor governor

cdef class _Passage(Step):
    cdef public Batch batch
    cdef public object tokens, ready_ps, end
    cdef public Py_ssize_t next_stage
    cdef public double waited_ps, sending_ps
    cdef public bint is_playing

cdef class BookedPipeline(Executor):
    cdef object _monitor, _unbooked
    cdef list _timetables
    cdef long long _waiting_entry, _sending_entry

    @cython.locals(first=_Timetable, passage=_Passage)
    cpdef run(self, Batch batch)
    @cython.locals(timetable=_Timetable, step_cost=FastStepCost, own=Cost, link_wait=MeanWait)
    cdef _book(self, _Passage passage, Py_ssize_t stages)
    @cython.locals(send=Send)
    cdef _leave(self, _Passage passage, _Timetable timetable, end_ps)
    @cython.locals(chips_ps=double)
    cdef _book_host(self, _Passage passage)
    cdef _wait_until(self, _Passage passage, free_ps)
