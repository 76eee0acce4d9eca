from v7xsim.serving.kv.memory cimport Copies, KvMemory
from v7xsim.serving.request cimport Request

cdef class KvPolicy:
    cdef public KvMemory memory
    cdef public Copies copies

    cpdef long long allocate(self, Request request, long long tokens)
    cpdef bint admit(self, Request request)
    cpdef free(self, Request request, bint finished)
    cpdef refusal(self, long long prompt_tokens, long long tokens)
    cpdef note_decode_step(self, kv_tokens, double time_ps)
