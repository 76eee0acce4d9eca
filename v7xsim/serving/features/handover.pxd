cimport cython
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.engine cimport Engine
from v7xsim.serving.features.kv_transfers cimport KvTransfers
from v7xsim.serving.kv.memory cimport KvMemory
from v7xsim.serving.request cimport Request
from v7xsim.units cimport round

# The fields of a dataclass are in its own order.
cdef class _Move:
    cdef public Engine target
    cdef public double sent_bytes
    cdef public object last_sent

cdef class _RemoteKv:
    cdef Engine source
    cdef Request holder
    cdef double size_bytes

cdef class Handover:
    cdef object _env, _node_of, _is_known_down, _kv_transfer, _topology, _metrics, _jitter, _on_the_way, _reservations
    cdef KvTransfers _transfers
    cdef dict _engines, _begun, _remote
    cdef list _prefill, _decode, _prefill_sites
    cdef bint _all_have_partners, _sends_by_layer

    @cython.locals(remote=_RemoteKv, move=_Move)
    cpdef _leave(self, Request request)
    @cython.locals(request=Request, move=_Move, memory=KvMemory, before=double, after=double, size_bytes=double)
    cpdef _send_ahead(self, Engine source, Batch batch, double step_ps)
    @cython.locals(remote=_RemoteKv)
    cdef dict _remote_bytes(self, requests)
