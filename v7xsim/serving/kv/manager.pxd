cimport cython
from v7xsim.serving.kv.memory cimport Copies, KvMemory
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.request cimport Allocation, Request

cdef class KvManager:
    cdef public KvPolicy policy
    cdef public KvMemory memory
    cdef public object prefix

    cpdef bint admit(self, Request request)
    @cython.locals(computed_tokens="long long", hit_bytes=double, idle_bytes=double)
    cpdef bint _admit(self, Request request, long long fetched_tokens)
    cpdef bint allocate(self, Request request, long long tokens)
    cpdef free(self, Request request, bint finished)
    cpdef Copies take_copies(self)
    cpdef read_ahead(self, Request request)
