cimport cython
from v7xsim cimport units
from v7xsim.metrics.cost cimport Cost
from v7xsim.serving.batch cimport Batch
from v7xsim.serving.executor cimport Executor
from v7xsim.serving.speedups.stations cimport Passage, Station, Turn
from v7xsim.timing.contention.runner cimport CompetingRunner
from v7xsim.units cimport round

cdef class BookedPipeline(Executor):
    cdef CompetingRunner _first_runner
    cdef object _skip_to
    cdef list _stations, _passages
    cdef long long _waiting_entry

    @cython.locals(passage=Passage, ahead=Passage)
    cpdef run(self, Batch batch)
    @cython.locals(oldest=Passage)
    cdef _forget_ended(self, now_ps)
    @cython.locals(station=Station, turn=Turn)
    cdef _book(self, Passage passage, Py_ssize_t stations, now_ps)
    cdef _take(self, Passage passage, Station station, Turn turn, start_ps)
    @cython.locals(cost=Cost, overheads=Cost, turn=Turn, waited_ps=double)
    cdef _book_host(self, Passage passage)
    @cython.locals(passage=Passage, stations=Py_ssize_t)
    cpdef _book_the_rest(self, _=*)
    @cython.locals(passage=Passage, station=Station, turn=Turn)
    cpdef _book_anew(self)
