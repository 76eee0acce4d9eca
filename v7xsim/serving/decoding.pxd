cimport cython
from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.models.caches cimport attended_tokens
from v7xsim.serving.request cimport Request

cdef class Decoding:
    cdef public dict requests
    cdef public long long draft_tokens
    cdef object _windows
    cdef Py_ssize_t _pools, _stages
    cdef StepRecorder _recorder
    cdef list _ready

    cpdef add(self, Request request)
    cpdef remove(self, Request request)
    cpdef long long emitted_tokens(self, Request request)
    cpdef long long room_needed(self, Request request)
    @cython.locals(request=Request)
    cpdef list short_of_room(self)
    @cython.locals(request=Request)
    cpdef schedule_next(self)
    cpdef tuple schedule_drafts(self, requests, long long budget)
    @cython.locals(
        request=Request, in_pools=list, tokens="long long", generated="long long", in_first_pool="long long",
        window_tokens="long long", restarts=bint,
    )
    cpdef list kv_tokens(self, requests)
    @cython.locals(request=Request)
    cpdef list emit(self, requests, start_ps, end_ps, cause)
    cdef _record_wait(self, Request request, start_ps, cause)
    @cython.locals(request=Request)
    cpdef list _next(self)
