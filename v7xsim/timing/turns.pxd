cdef class Turns:
    cdef object _env, _waiting
    cdef bint _is_taken

    cpdef take(self)
    cpdef give_back(self)
