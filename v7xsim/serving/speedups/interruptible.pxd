cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Step
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.speedups.fast_forward cimport FastForward, RepeatedStep, StepSeries
from v7xsim.serving.speedups.single_timeout cimport SingleTimeout, SleepingStep
from v7xsim.units cimport round

cdef class StepAfterSeries(Step):
    cdef readonly RepeatedStep earlier
    cdef readonly object start_ps

    cpdef record(self, StepRecorder recorder, Batch batch, end_ps)
    cpdef report_kv_reads(self, KvPolicy policy, Batch batch)

cdef class _RunningSeries:
    cdef Batch batch
    cdef StepSeries series
    cdef Cost overheads
    cdef long long steps
    cdef bint after_idle, is_scheduled

    cdef end_ps(self, long long steps)

cdef class InterruptibleFastForward(FastForward):
    cdef _RunningSeries _running

    @cython.locals(steps="long long")
    cpdef interrupt(self)
    @cython.locals(running=_RunningSeries)
    cdef _repeat(self, Batch batch, long long most_repeats)
    @cython.locals(running=_RunningSeries)
    cdef RepeatedStep _end_series(self)
    cdef RepeatedStep _finished_steps(self, _RunningSeries running, long long steps)
    @cython.locals(step=Step)
    cpdef _on_rival(self)
