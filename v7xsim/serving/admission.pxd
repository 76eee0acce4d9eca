cimport cython
from v7xsim.serving.decoding cimport Decoding
from v7xsim.serving.kv.manager cimport KvManager
from v7xsim.serving.request cimport Request

cpdef long long generated_tokens(Request request, Decoding decoding)

cdef class WholeOutputReserve:
    cdef KvManager _kv
    cdef Decoding _decoding
    cdef object _running, _spare_bytes
    cdef long long _block_tokens
    cdef public double share
    cdef double _most_tokens
    cdef bint _admitted_this_step

    @cython.locals(remaining="long long", tokens="long long", size_bytes=double)
    cdef double _missing_bytes(self, Request request, double share)

cdef class FallingShareReserve(WholeOutputReserve):
    cdef double _first_share, _last_share, _fall_per_step, _start_share
    cdef long long _steps
    cdef object _watched
