cdef class Memo(dict):
    cdef object _compute
    cdef double _limit
