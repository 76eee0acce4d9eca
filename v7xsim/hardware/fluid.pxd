cimport cython
from v7xsim.hardware.flow cimport Flow, FlowGroup
from v7xsim.units cimport round

cdef class Fluid:
    cdef readonly object _env
    cdef readonly bint ranks_all_alike
    cdef public object log
    cdef object _bank_policy, _counters, _recorder
    cdef dict _groups, _bits, _masks, _profiles, _cached_speeds
    cdef list _active

    @cython.locals(group=FlowGroup, flow=Flow)
    cpdef Flow start(self, load, profile=*, double scale=*)
    @cython.locals(alike=list, group=FlowGroup, nearest=FlowGroup)
    cdef FlowGroup _group_to_join(self, profile, rank)
    cpdef stop(self, Flow flow)
    @cython.locals(group=FlowGroup)
    cpdef _on_timer(self, timer)
    @cython.locals(flow=Flow, other=FlowGroup)
    cdef _end_first_flow(self, FlowGroup group)
    cdef _note_queueing(self, Flow flow, kind, double queued_ps)
    @cython.locals(other=FlowGroup, others=list, unlinked=list)
    cdef list _linked_to(self, FlowGroup first)
    cdef _give_mask(self, FlowGroup group)
    @cython.locals(group=FlowGroup, found=list, on_links=list, speed=double, link_speed=double, index=Py_ssize_t)
    cdef _update_speeds(self, list groups)
    cdef _set_timer(self, FlowGroup group)
    @cython.locals(group=FlowGroup, each=FlowGroup, first=FlowGroup)
    cpdef tuple _speeds(self, list groups)
    cdef _give_profile(self, FlowGroup group)

@cython.locals(first=FlowGroup, group=FlowGroup)
cdef FlowGroup _first_to_end(list groups)
