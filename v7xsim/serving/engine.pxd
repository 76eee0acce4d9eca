from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Executor, Step
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.queues cimport Queues
from v7xsim.serving.request cimport Request
from v7xsim.serving.scheduler cimport Scheduler

cdef class Engine:
    cdef object _env, _monitor, _outages, _warmup, _outage_over
    cdef list _idle_loops
    cdef tuple _observers
    cdef public object instance, role, chips
    cdef public Scheduler scheduler
    cdef public Queues queues
    cdef public Executor executor
    cdef KvPolicy _kv_policy
    cdef StepRecorder _recorder
    cdef long long _reading_ahead
    cdef bint _reads_bank_use

    cpdef submit(self, Request request)
    cdef _enqueue(self, Request request)
    cpdef wake(self)
    cdef _record(self, Batch batch, Step step, now_ps)
    cdef _update(self, Batch batch, Step step, now_ps)
    cdef Batch _schedule(self, now_ps)
    cdef _complete(self, Batch batch, Step step, now_ps)
    cdef Py_ssize_t _count_requests(self)
