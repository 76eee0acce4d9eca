cimport cython
from v7xsim.serving.kv.memory cimport KvMemory
from v7xsim.serving.kv.paged cimport Paged
from v7xsim.serving.request cimport Request

cdef class BlockCounts:
    cdef Paged _policy
    cdef KvMemory _memory
    cdef long long _period, _requests
    cdef public double block_bytes
    cdef list _due

    cpdef count(self, long long offset, long long requests)
    @cython.locals(blocks="long long")
    cpdef bint take(self, long long first_step, long long steps)
    @cython.locals(due="long long", step="long long")
    cpdef long long new_blocks(self, long long first_step, long long steps)
    @cython.locals(free_bytes=double)
    cpdef long long steps_that_fit(self)
    cpdef catch_up(self, Request request)
