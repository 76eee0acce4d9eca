# What compiled modules get for `packing.term` and the like. With no class here, `packing.py` stays interpreted.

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

cdef inline bytes pack_row(
    double a, double b, double c, double d, double e, double f, double g, double h, double i, double j, double k
):
    cdef double[11] packed = [a, b, c, d, e, f, g, h, i, j, k]
    return (<char*> packed)[:sizeof(packed)]
