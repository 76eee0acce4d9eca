cdef class SteadyPolicy:
    pass
