cpdef long long attended_tokens(long long context, long long window_tokens, bint restarts)
cpdef double causal_pairs(double new, double past, window)
