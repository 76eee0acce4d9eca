from v7xsim.timing.fast.cost cimport FastStepCost
from v7xsim.timing.fast.rare_delays cimport RareDelays
from v7xsim.timing.sharing cimport Sharing

cdef class FastRunnerBase:
    cdef object _env, _planner, _entries, _program, _costs
    cdef Sharing _sharing
    cdef bint _is_shared
    cdef readonly RareDelays rare_delays
    cdef readonly FastStepCost step_cost
    cdef readonly object condition, shared_resources
    cdef readonly double negligible_copy_ps
