cimport cython
from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.queues cimport Queues
from v7xsim.serving.request cimport Request

cdef class Scheduler:
    cdef object _budget, _timeout_ps, _policy, _counters, _hand_over
    cdef StepRecorder _recorder
    cdef bint _plans_ahead
    cdef public Queues queues
    cdef public list late_arrivals
    cdef public long long batches_in_flight
    cdef public str wait_cause
    cdef readonly object may_time_out
    cdef readonly bint missed_arrivals

    cpdef submit(self, Request request)
    cpdef Batch schedule(self, now_ps)
    @cython.locals(request=Request)
    cpdef bint has_work_left(self)
    @cython.locals(request=Request)
    cpdef update(self, Batch batch, now_ps)
    cdef Batch _ask_policy(self, now_ps)
    cdef _end_prefill(self, Request request, now_ps)
    cdef Batch _resolve_standstill(self, now_ps)
    cdef _enqueue_late_arrivals(self)
    cdef _enqueue(self, Request request)
