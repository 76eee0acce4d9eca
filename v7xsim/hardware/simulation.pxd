cdef class Simulation:
    cdef public object env, hardware, condition, random, recorder, counters, peak_queue_depth
    cdef public double error_scale, cycle_ps
    cdef readonly tuple lower_clocks

    cpdef wait(self, delay_ps)
    cpdef until(self, time_ps)
