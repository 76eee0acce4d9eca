from v7xsim.metrics.cost cimport Cost
from v7xsim.timing.sharing cimport Sharing, Transfer
from v7xsim.timing.turns cimport Turns

# In the order of the dataclass's fields.
cdef class Send:
    cdef public object alone_ps
    cdef public Cost cost
    cdef public object latency_ps, load

cdef class Stage:
    cdef object _env, _planner, _entries, _program, _next_program, _sending_entry
    cdef Sharing _sharing
    cdef Turns _chips, _sender
    cdef str _competing_sends
    cdef readonly object runner, condition, draw_routing, waiting_entry, sends

    cpdef bint competes(self, Send send, double step_ps)
