from v7xsim.metrics cimport packing

cdef class Timeline:
    cdef public object interval_ps
    cdef object _sums
    cdef bytearray _spans

    cpdef add(self, long long column, double start_ps, double end_ps, double amount)
