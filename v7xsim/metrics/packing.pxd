# What compiled modules get for `packing.term` and the like. With no class here, `packing.py` stays interpreted.

from cpython.array cimport array
from cpython.object cimport Py_SIZE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy

cdef struct Term:
    long long entry
    double weight

cdef inline bytes term(long long entry, double weight):
    cdef Term packed = Term(entry, weight)
    return (<char*> &packed)[:sizeof(packed)]

cdef inline bytes four_terms(
    long long a, double a_weight, long long b, double b_weight, long long c, double c_weight, long long d, double d_weight
):
    cdef Term[4] packed = [Term(a, a_weight), Term(b, b_weight), Term(c, c_weight), Term(d, d_weight)]
    return (<char*> packed)[:sizeof(packed)]

cdef inline bytes join(bytes first, bytes second):
    if not len(first) or not len(second):
        return first if len(first) else second
    cdef bytes both = PyBytes_FromStringAndSize(NULL, len(first) + len(second))
    memcpy(PyBytes_AS_STRING(both), PyBytes_AS_STRING(first), len(first))
    memcpy(PyBytes_AS_STRING(both) + len(first), PyBytes_AS_STRING(second), len(second))
    return both

cdef inline bytes scaled(bytes terms, double factor):
    cdef bytes result = PyBytes_FromStringAndSize(NULL, len(terms))
    cdef Term each
    cdef Py_ssize_t index
    for index in range(len(terms) // <Py_ssize_t> sizeof(Term)):
        memcpy(&each, PyBytes_AS_STRING(terms) + index * sizeof(Term), sizeof(Term))
        each.weight *= factor
        memcpy(PyBytes_AS_STRING(result) + index * sizeof(Term), &each, sizeof(Term))
    return result

cdef inline bytes four_numbers(double a, double b, double c, double d):
    cdef double[4] packed = [a, b, c, d]
    return (<char*> packed)[:sizeof(packed)]

cdef inline bytes pack_row(
    double a, double b, double c, double d, double e, double f, double g, double h, double i, double j, double k
):
    cdef double[11] packed = [a, b, c, d, e, f, g, h, i, j, k]
    return (<char*> packed)[:sizeof(packed)]

cdef inline double weighted_sum(bytes terms, list values) except? -1:
    cdef Term each
    cdef double result = 0.0
    cdef Py_ssize_t index
    for index in range(len(terms) // <Py_ssize_t> sizeof(Term)):
        memcpy(&each, PyBytes_AS_STRING(terms) + index * sizeof(Term), sizeof(Term))
        result += each.weight * <double> values[each.entry]
    return result

cdef inline add_weights(array totals, bytes terms, double factor):
    cdef Term each
    cdef Py_ssize_t index
    for index in range(len(terms) // <Py_ssize_t> sizeof(Term)):
        memcpy(&each, PyBytes_AS_STRING(terms) + index * sizeof(Term), sizeof(Term))
        if each.entry >= Py_SIZE(totals):
            (<object> totals).extend([0.0] * (each.entry + 1 - Py_SIZE(totals)))
        totals.data.as_doubles[each.entry] += each.weight * factor
