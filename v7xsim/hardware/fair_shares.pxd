cimport cython

cdef class _Bottleneck:
    cdef tuple shares
    cdef double free, full_at

@cython.locals(link=_Bottleneck, links=list, banks=list)
cdef tuple _steady_speeds(competitors)
@cython.locals(shares_of=dict, shares=list, links=dict, banks=dict)
cdef tuple _bottlenecks(competitors)
@cython.locals(bottleneck=_Bottleneck, index=Py_ssize_t, rate=double, filling=double, speed=double, free=double, stops=bint)
cdef _max_min(competitors, list rising, list bottlenecks, list top_speeds)
