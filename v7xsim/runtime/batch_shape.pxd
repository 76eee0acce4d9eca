cimport cython
from v7xsim.units cimport round

# In the order of the dataclass's fields.
cdef class BatchShape:
    cdef public long long decodes
    cdef public object kv_tokens, chunks
    cdef public long long logit_rows
    cdef public double routing
    cdef public long long drafts, group_tokens

    cpdef BatchShape rounded(self, int bits, bint also_tokens=*)
    @cython.locals(tokens="long long", pairs=double, new="long long", past="long long", shape=BatchShape)
    cpdef BatchShape typical(self, int bits)

@cython.locals(unit="long long")
cdef _cut(double size, int bits)
