cimport cython
from v7xsim.serving.kv.extents cimport Extents
from v7xsim.serving.kv.memory cimport Copies
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.request cimport Request

cdef class TwoBuffer(KvPolicy):
    cdef object _config, _counters, _room_for_prompt, _phantoms, _read_tokens
    cdef list _decode_pools, _pool_ps_per_byte, _nothing_read, _read_bytes
    cdef double _growth_factor, _align_bytes, _state_bytes, _copy_ps_per_byte, _copy_in_place_ps_per_byte, _step_ps
    cdef long long _max_seq_len, _lead_tokens, _requests
    cdef public bint reads_bank_use
    cdef bint _balances, _leaks, _is_checked, _migrates, _admission_is_paused

    @cython.locals(extents=Extents)
    cpdef bint admit(self, Request request)
    cpdef long long allocate(self, Request request, long long tokens)
    @cython.locals(extents=Extents)
    cpdef free(self, Request request, bint finished)
    cpdef refusal(self, long long prompt_tokens, long long tokens)
    cpdef note_decode_step(self, kv_tokens, double time_ps)
    @cython.locals(source=Py_ssize_t, target=Py_ssize_t, old_bytes=double)
    cdef bint _resize(self, Request request, double size_bytes)
    @cython.locals(pool=Py_ssize_t, other=Py_ssize_t)
    cdef tuple _take_decode_buffer(self, Request request, double size_bytes, bint is_resize)
    @cython.locals(pool=Py_ssize_t, window=Py_ssize_t)
    cdef list _bytes_of_last_step(self)
    cdef long long _grown(self, long long tokens)
    cdef double _prefill_bytes(self, long long prompt_tokens)
    cdef double _buffer_bytes(self, long long tokens)
    cdef double _aligned(self, double size_bytes)
    cdef Copies _pending_copies(self)
