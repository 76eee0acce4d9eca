cimport cython
from v7xsim.hardware.flow cimport Flow
from v7xsim.hardware.fluid cimport Fluid

cdef class Footprint:
    cdef readonly bint is_background
    cdef readonly object stage
    cdef readonly list overlapping, transfer_listeners
    cdef readonly dict works
    cdef public object wake_sleeper

    @cython.locals(other=Footprint)
    cpdef bint is_free(self)
    @cython.locals(other=Footprint)
    cpdef bint has_transfers(self)

cdef class SharedWork:
    cdef readonly object _env, start_ps
    cdef readonly Footprint footprint
    cdef readonly double alone_ps, tolerated_ps
    cdef readonly set rivals
    cdef readonly list met

    cpdef meet(self, SharedWork rival)
    @cython.locals(other=Footprint)
    cpdef bint has_rivals(self)
    cpdef double most_delay_ps(self, SharedWork other)
    cpdef double done_ps(self)

cdef class Transfer(SharedWork):
    cdef readonly object load
    cdef object _profile
    cdef double _scale
    cdef Flow _flow

    cpdef double done_ps(self)

cdef class Sharing:
    cdef object _env, _footprints, _footprints_on
    cdef readonly Fluid fluid
    cdef bint _records_contentions, _stages_meet

    @cython.locals(own=Footprint, footprint=Footprint, other=SharedWork)
    cpdef enter(self, SharedWork work)
    cdef _introduce(self, SharedWork work, SharedWork rival)

cdef bint _are_rivals(SharedWork first, SharedWork second)
