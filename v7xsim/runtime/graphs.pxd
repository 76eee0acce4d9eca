cimport cython
from v7xsim.runtime.batch_shape cimport BatchShape

cdef class Graphs:
    cdef list _buckets
    cdef bint _pads, _are_captured, _hold_prompts
    cdef readonly double most_tokens

    cpdef padding(self, tokens)
    cpdef routed_rows(self, BatchShape shape, long long ranks)
    cpdef bint hold(self, BatchShape shape)
