cimport cython
from v7xsim.hardware.simulation cimport Simulation

cdef class Unit:
    cdef readonly Simulation sim
    cdef readonly object track
    cdef public double free_ps

cdef class Chunk:
    cdef public object name, finished
    cdef public double array_ps, mxu_ps, vector_ps, accumulator_bytes, granule, head_ps, tail_ps

    cpdef flow_through(self, Unit unit, double work_ps, double latency_ps=*)

cdef class Pipeline:
    cdef Simulation _sim
    cdef double _srf_bytes, _handover_ps, _result_ps
    cdef Unit _arrays, _vector
    cdef readonly Unit mxu
    cdef readonly object operands
    cdef object _srf
    cdef public double srf_stall_ps

    cpdef double run_vector(self, Chunk chunk)
