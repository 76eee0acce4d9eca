cpdef _first_time_ps(list events)
