from v7xsim.metrics cimport packing

cdef class Timeline:
    cdef public object interval_ps
    cdef object _sums
    cdef bytearray _spans

    cpdef add(self, long long column, start_ps, end_ps, amount)
