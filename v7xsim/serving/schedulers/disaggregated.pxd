from v7xsim.serving.batch cimport Batch
from v7xsim.serving.schedulers.policy cimport SteadyPolicy

cdef class DecodeSide(SteadyPolicy):
    cpdef schedule(self, queues, Batch batch)
