cimport cython

@cython.locals(value=double)
cpdef add_into(total, part, double weight=*)
cpdef total(counters, name)
