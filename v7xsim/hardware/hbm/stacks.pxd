cimport cython
from v7xsim.hardware.hbm.bank cimport Bank
from v7xsim.hardware.simulation cimport Simulation

cdef class Access:
    cdef readonly object bank, cause, pattern
    cdef readonly long long prefetch_bytes
    cdef readonly double size_bytes, moved_share
    cdef readonly bint is_write, is_foreseen

cdef class BankDemand:
    cdef public object bank
    cdef public double read_ps, total_ps, foreseen_ps
    cdef public dict time_by_cause, bytes_by_cause

    cdef add(self, Access access, double time_ps, double size_bytes)

cdef class Prices:
    cdef object _hbm
    cdef dict _ps_per_byte
    cdef double _port_ps_per_byte
    cdef tuple _first_data_ps

    cpdef double pattern_ps_per_byte(self, pattern)
    @cython.locals(
        access=Access, demand=BankDemand, port=BankDemand, latency_ps=double, size_bytes=double, written_bytes=double,
        foreseen_bytes=double,
    )
    cpdef transfer(self, accesses)

cdef class Stacks:
    cdef Simulation _sim
    cdef object _chip, _condition
    cdef list _banks, _refreshes
    cdef readonly object rates
    cdef readonly list stalls_ps
    cdef double _caught_up_ps

    @cython.locals(
        demand=BankDemand, bank=Bank, rate=double, now_ps=double, head_ps=double, tail_ps=double, end_ps=double,
        start_ps=double, stall_ps=double, first_ps=double,
    )
    cpdef tuple book(self, transfer, double share, double granule, name)
    cpdef count_refresh(self, double chips)

@cython.locals(demand=BankDemand, size_bytes=double)
cpdef count_transfer(counters, transfer, double chips, name)
