cimport cython

cdef class Bank:
    cdef public double free_ps, owed_ps, caught_up_ps

    @cython.locals(idle_ps=double, share=double, most_owed_ps=double, owed_ps=double, stall_ps=double)
    cpdef (double, double) book(self, double now_ps, double work_ps, refresh)
