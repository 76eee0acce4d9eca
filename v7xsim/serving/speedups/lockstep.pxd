cimport cython
from v7xsim.serving.decoding cimport Decoding
from v7xsim.serving.request cimport Request
from v7xsim.serving.speedups.block_counts cimport BlockCounts

cdef class _Member:
    cdef Request request
    cdef long long order, offset, counted_pool, counted_tokens
    cdef bint has_left

cdef class _Agenda:
    cdef list _steps
    cdef dict _members
    cdef long long next_step

    @cython.locals(members=list, other=_Member)
    cdef add(self, step, _Member member)
    cdef list pop_next(self)

cdef class _Attended:
    cdef double base, rate

cdef class Lockstep(Decoding):
    cdef BlockCounts _blocks
    cdef list _limits, _lines, _lines_by_window, _touched
    cdef long long _step, _joined
    cdef bint _is_scheduled
    cdef object _ended_ps
    cdef _Agenda _ends, _due
    cdef dict _newcomers

    @cython.locals(member=_Member)
    cpdef add(self, Request request)
    @cython.locals(member=_Member)
    cpdef remove(self, Request request)
    cpdef long long emitted_tokens(self, Request request)
    @cython.locals(member=_Member)
    cpdef list short_of_room(self)
    @cython.locals(member=_Member)
    cpdef schedule_next(self)
    cpdef list kv_tokens(self, requests)
    @cython.locals(member=_Member)
    cpdef list emit(self, requests, start_ps, end_ps, cause)
    @cython.locals(lines=list, line=_Attended)
    cpdef list kv_tokens_after(self, double steps)
    cpdef long long steady_steps(self)
    cpdef skip(self, long long steps)
    cdef _catch_up(self, _Member member)
    cdef _follow(self, _Member member, long long step)
    @cython.locals(lines=list, old=_Attended, new=_Attended)
    cdef _move(self, _Member member)
    @cython.locals(window="long long", crossing="long long")
    cdef _set_due(self, _Member member)
    @cython.locals(window="long long", restarts=bint, lines=list, prompt=_Attended, generated=_Attended)
    cdef _count(self, _Member member, double sign)
