from v7xsim.metrics.cost cimport Cost
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.overheads cimport Overheads

# In the order of the dataclass's fields.
cdef class Step:
    cdef public BatchShape shape
    cdef public object condition
    cdef public Cost cost
    cdef public double operators_ps
    cdef public object last_kv_tokens
    cdef public long long repeats
    cdef public double slope_ps
    cdef public object contentions, batches

cdef class Executor:
    cdef readonly object _env
    cdef object _stages, _host, _ended_ps
    cdef Overheads _overheads
    cdef public object tier_waits, read_remote_kv, on_start

    cpdef run(self, Batch batch)
    cpdef interrupt(self)
