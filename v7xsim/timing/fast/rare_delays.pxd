cimport cython
from v7xsim.metrics.cost cimport Cost
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.runtime.graphs cimport Graphs
from v7xsim.timing.mean_wait cimport MeanWait
from v7xsim.timing.power_limit cimport Governor

cdef class RareDelays:
    cdef Governor _governor
    cdef readonly MeanWait link_wait
    cdef Graphs _graphs
    cdef long long _ranks
    cdef double _slowed_share
    cdef object _hardware, _program, _routing_varies, _entries, _state, _random, _descriptors_in
    cdef double _peak_bytes_per_ps, _candidates_per_ps, _until_candidate, _same_bank_chance

    @cython.locals(rate=double)
    cpdef double undisturbed_ps(self, long long tokens)
    cpdef BatchShape draw_routing(self, BatchShape shape)
    @cython.locals(error_scale=double)
    cpdef add_to(self, Cost cost, long long steps=*)
