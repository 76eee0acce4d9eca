from v7xsim.metrics.cost cimport Cost
from v7xsim.metrics.step_recorder cimport StepRecorder
from v7xsim.runtime.batch_shape cimport BatchShape
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.kv.policy cimport KvPolicy
from v7xsim.serving.overheads cimport Overheads
from v7xsim.timing.turns cimport Turns

cdef class Step:
    cdef public BatchShape shape
    cdef public object condition, contentions
    cdef public Cost cost
    cdef public double operators_ps

    cpdef record(self, StepRecorder recorder, Batch batch, end_ps)
    cpdef report_kv_reads(self, KvPolicy policy, Batch batch)

cdef class Executor:
    cdef readonly object _env
    cdef object _stages, _ended_ps
    cdef Turns _host
    cdef Overheads _overheads
    cdef object _tier_waits, _read_remote_kv, _on_start

    cpdef run(self, Batch batch)
    cpdef interrupt(self)
