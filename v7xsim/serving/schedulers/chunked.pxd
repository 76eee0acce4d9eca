from v7xsim.serving.batch cimport Batch
from v7xsim.serving.queues cimport Queues
from v7xsim.serving.schedulers.policy cimport SteadyPolicy

cdef class Chunked(SteadyPolicy):
    cpdef schedule(self, Queues queues, Batch batch)
