from v7xsim.metrics.cost cimport Cost
from v7xsim.metrics cimport packing

cdef class StepLog:
    cdef object _entries
    cdef public long long rows
    cdef bytearray _fields, _terms
    cdef object _decode_uses, _prefill_uses

    cpdef write(
        self, double start_ps, double length_ps, long long steps, double slope_ps, long long decodes, long long tokens, Cost cost
    )
