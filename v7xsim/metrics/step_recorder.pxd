from v7xsim cimport units
from v7xsim.metrics.cost cimport Cost
from v7xsim.metrics.step_log cimport StepLog

cdef class StepRecorder:
    cdef object _metrics, _tensor, _renamed, _carried_causes, _causes_so_far, _last_end_ps
    cdef StepLog _log
    cdef object _waits, _first_tokens
    cdef dict _admitted

    cpdef step(self, start_ps, end_ps, long long decodes, long long tokens, Cost cost, long long steps=*, double slope_ps=*)
    cpdef waited(self, decodes, wait_ps, cause, copy_ps=*)
    cpdef admitted(self, request)
    cpdef first_token(self, request, latency_ps)
