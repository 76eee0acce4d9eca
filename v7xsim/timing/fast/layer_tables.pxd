cimport cython
from v7xsim.metrics cimport packing
from v7xsim.timing.fast.probe_table cimport ProbeTable

cdef class LayerTables:
    cdef object _prober, _kind, _special, _count, _caches, _router, _bank_rates, _operators, _measure, _measure_attention
    cdef bint _mixes_tokens, _has_ranks, _needs_warmup
    cdef public ProbeTable tokens, decodes
    cdef ProbeTable _first_chunk, _later_chunk, _routing, _experts
    cdef public object kv_reads, overlap, prefetch_gain, flops_per_token
    cdef list _flops_per_pair

    @cython.locals(terms=bytes, more=bytes, more_ps=double)
    cpdef tuple chunk(self, new, past, bint after_attention)
    cpdef tuple routing(self, tokens, double deviations)
