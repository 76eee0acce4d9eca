cimport cython
from v7xsim.hardware.hbm.stacks cimport BankDemand, Stacks, count_transfer
from v7xsim.hardware.pipeline.stages cimport Chunk, Pipeline
from v7xsim.hardware.simulation cimport Simulation

cdef class Chip:
    cdef Simulation _sim
    cdef double _represented_chips, _unhidden
    cdef readonly object number, busiest_bank
    cdef readonly list lost_at_lower_clocks_ps
    cdef readonly Stacks stacks
    cdef readonly Pipeline pipeline

    @cython.locals(compute_ps=double)
    cdef double _collisions_ps(self, job, double memory_ps)
    cdef dict _time_by_cause(self, job, double elapsed_ps, double memory_ps, dict causes, slower)
    @cython.locals(filling=double, others_ps=double, arrays=double, others=double, compute_ps=double, longer_ps=double, shorter_ps=double)
    cdef list _lost_ps(self, job, double memory_ps, slowdowns)
    cdef Chunk _new_chunk(self, job)
    @cython.locals(demand=BankDemand, busiest=BankDemand, longest_ps=double, time_ps=double)
    cdef tuple _busiest_bank(self, job)
    @cython.locals(chips=double)
    cdef _count(self, job)

cdef dict _critical_path(double elapsed_ps, double memory_ps, dict causes, double compute_ps)
