cimport cython
from v7xsim.metrics cimport packing
from v7xsim.timing.fast.layer_tables cimport LayerTables

cdef class StageTables:
    cdef object _prober, _program, _entries, _special, _head, _prefill_launches, _beside_decodes
    cdef public list layers, kv_reads, overlaps
    cdef public object launch_latency, without_launch_latency, tokens, head, decodes, experts, idle, with_drafts

    @cython.locals(layer=LayerTables, terms=bytes, more=bytes, time_ps=double, more_ps=double, after_attention=bint)
    cpdef tuple prefill(self, decodes, chunks, logit_rows)
