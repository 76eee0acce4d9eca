from v7xsim.serving.request cimport Request

cdef class WaitingQueue:
    cdef bint _by_priority
    cdef dict _lines
    cdef list _priorities
    cdef public long long length

    cpdef Request first(self)
    cpdef add(self, Request request, bint in_front=*)
    cpdef remove(self, Request request)
