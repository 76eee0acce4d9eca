cimport cython
from v7xsim.metrics cimport packing
from v7xsim.metrics.cost cimport Cost
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.runtime.graphs cimport Graphs
from v7xsim.timing.fast.stage_tables cimport StageTables
from v7xsim.timing.fast.kv_read_table cimport KvReadTable
from v7xsim.timing.fast.layer_tables cimport LayerTables
from v7xsim.timing.power_limit cimport PowerLimit

cdef class FastStepCost:
    cdef public object prober
    cdef FastStepCost _without_prefetch
    cdef object _program, _entries, _tables_with, _tables_for, _waiting_for_host, _host_lag, _eager_lag, _whole_step
    cdef StageTables _only_tables
    cdef PowerLimit _limit
    cdef dict _drafting
    cdef Graphs _graphs
    cdef long long _ranks
    cdef bint _parts_add_up

    @cython.locals(cost=Cost, is_eager=bint)
    cpdef Cost cost(self, BatchShape shape)
    @cython.locals(tables=StageTables, reads=KvReadTable, terms=bytes, more=bytes, time_ps=double, more_ps=double)
    cpdef Cost _parts(self, BatchShape shape)
    @cython.locals(tables=StageTables)
    cdef _add_interactions(self, Cost cost, BatchShape shape, bint is_eager)
    @cython.locals(drafter=FastStepCost, one=Cost, whole=Cost)
    cdef _add_drafting(self, Cost cost, BatchShape shape, StageTables tables)
    @cython.locals(layer=LayerTables)
    cdef _add_experts(self, Cost cost, BatchShape shape, StageTables tables)
    @cython.locals(tables=StageTables, reads=KvReadTable, cost=Cost, time_ps=double)
    cpdef double decode_ps(self, long long decodes, kv_tokens)

cdef _add_part(Cost cost, tuple part, bint is_prefill)
