cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Executor, Step
from v7xsim.timing.fast.cost cimport FastStepCost
from v7xsim.timing.fast.rare_delays cimport RareDelays
from v7xsim.timing.contention.runner cimport CompetingRunner
from v7xsim.timing.sharing cimport Footprint
from v7xsim.units cimport round

cdef class SleepingStep:
    cdef readonly Step step
    cdef readonly object start_ps, shared
    cdef readonly Cost overheads
    cdef readonly bint after_idle

cdef class SingleTimeout(Executor):
    cdef CompetingRunner _runner
    cdef Footprint _watched
    cdef object _skip_to, _alarm
    cdef RareDelays _rare_delays
    cdef SleepingStep _sleeping

    cpdef run(self, Batch batch)
    @cython.locals(footprint=Footprint)
    cdef bint _is_undisturbed(self, Batch batch)
    @cython.locals(step_cost=FastStepCost, sleeping=SleepingStep)
    cdef _run_one(self, Batch batch)
    cdef _timeout(self, Batch batch, Step step, long long repeats)
    cdef _watch(self)
    cdef _stop_watching(self)
    cpdef _on_rival(self)
    cdef _wake(self, SleepingStep sleeping)
