from v7xsim.timing.sharing cimport Sharing, Transfer
from v7xsim.units cimport round

cdef class KvTransfers:
    cdef object _env, _planner, _zones, _errors, _plans
    cdef Sharing _sharing

cdef double _rounded(double size_bytes)
