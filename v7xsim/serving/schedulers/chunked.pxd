from v7xsim.serving.batch cimport Batch
from v7xsim.serving.schedulers.policy cimport SteadyPolicy

cdef class Chunked(SteadyPolicy):
    cpdef schedule(self, queues, Batch batch)  # a plugin that builds on it passes a view of the queues
