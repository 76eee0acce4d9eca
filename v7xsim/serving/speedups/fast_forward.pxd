cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Executor, Step
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.queues cimport Queues
from v7xsim.serving.scheduler cimport Scheduler
from v7xsim.serving.speedups.lockstep cimport Lockstep
from v7xsim.timing.fast.cost cimport FastStepCost
from v7xsim.timing.mean_wait cimport MeanWait
from v7xsim.serving.speedups.single_timeout cimport SingleTimeout
from v7xsim.units cimport round

cdef class StepSeries:
    cdef readonly long long repeats
    cdef double first_ps, slope_ps
    cdef Cost middle

cdef class RepeatedStep(Step):
    cdef readonly long long repeats
    cdef readonly double slope_ps
    cdef object _last_kv_tokens

    cpdef record(self, StepRecorder recorder, Batch batch, end_ps)
    cpdef report_kv_reads(self, KvPolicy policy, Batch batch)

cdef class FastForward(SingleTimeout):
    cdef object _monitor, _warmup
    cdef Scheduler _scheduler
    cdef Queues _queues
    cdef Lockstep _lockstep

    cpdef run(self, Batch batch)
    cdef _repeat(self, Batch batch, long long most_repeats)
    cdef bint _would_repeat(self, Batch batch)
    @cython.locals(step_cost=FastStepCost, left_ps=double, link_wait=MeanWait, wait_ps=double)
    cdef StepSeries _plan_series(self, Batch batch, long long repeats, until_ps, long long overhang)
    @cython.locals(step_cost=FastStepCost)
    cdef Cost _cost_after(self, long long decodes, double steps)
    cdef _schedule_series(self, Batch batch, long long repeats)
    cdef RepeatedStep _repeated_step(self, Batch batch, StepSeries series, long long repeats, long long steps_after)
