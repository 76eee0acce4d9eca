cimport cython

cdef class Flow

cdef class FlowGroup:
    cdef public object load, profile, rank, mask, since_ps, timer
    cdef public list flows
    cdef public double progress_ps, speed, lost_to_banks, queued_ps

    @cython.locals(passed_ps=double)
    cpdef catch_up(self, now_ps)
    @cython.locals(first=Flow)
    cpdef double next_end_in_ps(self)

cdef class Flow:
    cdef public object load, start_ps, needed_ps, done
    cdef public FlowGroup group
    cdef public double end_ps, queued_before_ps

    cpdef double left_ps(self, now_ps)
