"""Runs a plan's steps in one call, without the GIL."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange
from openmp cimport (
    omp_get_dynamic, omp_get_level, omp_get_max_active_levels, omp_get_thread_limit, omp_get_wtime,
    omp_set_dynamic,
)
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec

cdef extern from "timlcy/cpu.h" nogil:
    bint has_avx512()
    bint has_avx512_bytes()
    bint has_avx2()
    bint has_dot_product()
    bint has_float16()
    bint has_neon()
    void enter_kernel_mode()
    void leave_kernel_mode()

cdef extern from "<omp.h>" nogil:
    enum:
        omp_proc_bind_master
    int omp_get_proc_bind()
    int omp_get_num_places()
    int omp_get_place_num_procs(int place)
    void omp_get_place_proc_ids(int place, int* ids)

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_join(pthread_t, void**)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)


def cpu_features():
    return {"avx512": has_avx512(), "avx2": has_avx2(), "neon": has_neon(), "generic": True}


def integer_features():
    """The same for the int8 kernels, whose AVX-512 needs the instructions on bytes and words."""
    return {
        "avx512_vnni": has_avx512_bytes() and has_dot_product(),
        "neon_dot": has_neon() and has_dot_product(),
    } | cpu_features() | {"avx512": has_avx512_bytes()}


def float16_features():
    """The same for the float16 kernels."""
    return {"neon_fp16": has_float16()}


cpdef int thread_limit() noexcept:
    """The largest team that OpenMP keeps for this caller from one step to the next.

    Inside another library's parallel region it would start new workers for each.
    """
    return 1 if omp_get_level() or not omp_get_max_active_levels() else omp_get_thread_limit()


def cpus_of_places():
    """Those to which OMP_PROC_BIND, OMP_PLACES or GOMP_CPU_AFFINITY pin a team, if any do."""
    cdef int[1024] ids
    cdef int place, count, places = omp_get_num_places()
    cpus = set()
    for place in range(min(places, 1) if omp_get_proc_bind() == omp_proc_bind_master else places):
        count = omp_get_place_num_procs(place)
        if count <= 1024:
            omp_get_place_proc_ids(place, ids)
            cpus.update([ids[index] for index in range(count)])
    return cpus


cdef double worth_sharing = 0


def share_steps_above(double operations):
    global worth_sharing
    worth_sharing = operations


cdef void* pass_gate(void* gate) noexcept nogil:
    pthread_mutex_lock(<pthread_mutex_t*>gate)
    pthread_mutex_unlock(<pthread_mutex_t*>gate)
    return NULL


def startable_threads(int wanted):
    """How many of these the system lets run at once, found by starting them."""
    cdef pthread_t[1024] threads
    cdef pthread_mutex_t gate
    cdef int index, count = 0
    with nogil:
        pthread_mutex_init(&gate, NULL)
        pthread_mutex_lock(&gate)
        while count < min(wanted, 1024):
            if pthread_create(&threads[count], NULL, pass_gate, &gate):
                break
            count += 1
        pthread_mutex_unlock(&gate)
        for index in range(count):
            pthread_join(threads[index], NULL)
    return count


cdef class Step:
    """A kernel with its arguments. Its constructor checks them, and `run` then trusts them."""

    cdef void run(self, const Run* run) noexcept nogil:
        pass


cdef double switch_mode(bint entering, int threads) noexcept nogil:
    """Returns the CPU time that these threads have had so far, if they are several."""
    cdef int _thread
    cdef double seconds = 0
    for _thread in prange(threads, schedule="static", num_threads=threads):
        if entering:
            enter_kernel_mode()
        else:
            leave_kernel_mode()
        seconds += thread_seconds() if threads > 1 else 0
    return seconds


cdef inline double thread_seconds() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef double WAKING = 1e-4  # Seconds that a sleeping worker may need to start on a free core.


@cython.final
cdef class Contention:
    """Leaves some threads idle for a while, after a run in which the team did not get its cores.

    Every step waits for its slowest thread, so one that shares its core is worse than none.
    """

    cdef readonly int idle_threads
    cdef double rest     # Seconds of running until they are tried again.
    cdef double backoff  # The last rest, as a multiple of the run that caused it.

    cpdef void note_run(self, int threads, double seconds, double cpu_seconds) noexcept:
        if threads > 1 and cpu_seconds < (threads - 0.7) * (seconds - WAKING):
            self.idle_threads += 1
            self.backoff = min(max(4 * self.backoff, 0.25), 16)
            self.rest = self.backoff * seconds
        elif self.idle_threads:
            self.rest -= seconds
            if self.rest <= 0:
                self.idle_threads = 0
        else:
            self.backoff /= 2


@cython.final
cdef class Program:
    """Steps in order. `owners` keeps the memory that they use alive.

    A float16 step that overflows ends the run, which raises `overflow_error(the step's index)`.
    """

    cdef object steps, owners, overflow_error
    cdef void** pointers
    cdef double* times
    cdef Py_ssize_t count, scratch_bytes
    cdef void* scratch
    cdef readonly Contention contention

    def __cinit__(
        self, steps, size_t scratch, Py_ssize_t scratch_bytes, owners, overflow_error=None
    ):
        self.steps, self.owners, self.overflow_error = tuple(steps), owners, overflow_error
        self.scratch, self.scratch_bytes = <void*>scratch, scratch_bytes
        self.count, self.contention = len(self.steps), Contention()
        self.pointers = <void**>PyMem_Malloc(self.count * sizeof(void*))
        self.times = <double*>PyMem_Malloc(self.count * sizeof(double))
        if not self.pointers or not self.times:
            raise MemoryError
        for index, step in enumerate(self.steps):
            self.pointers[index] = <void*><Step?>step
            needed = (<Step>step).scratch.shared + (<Step>step).scratch.each
            if needed > scratch_bytes:
                raise RuntimeError(
                    f"{type(step).__name__} needs {needed} bytes of scratch, "
                    f"and its plan has {scratch_bytes}"
                )

    def __dealloc__(self):
        PyMem_Free(self.pointers)
        PyMem_Free(self.times)

    def run(
        self,
        Py_ssize_t samples,
        int threads,
        Py_ssize_t first_sample=0,
        uint64_t seed=0,
        uint64_t step=0,
        double rate=0,
        double gradient_scale=1,
        bint timed=False,
    ):
        threads = max(min(threads, thread_limit()) - self.contention.idle_threads, 1)
        cdef bint overflowed = False
        cdef Run run = Run(
            samples, first_sample, threads, self.scratch, self.scratch_bytes,
            seed, step, rate, gradient_scale, worth_sharing, &overflowed,
        )
        cdef Py_ssize_t index = 0
        cdef double start, seconds, cpu, began = 0
        cdef bint was_dynamic = omp_get_dynamic()
        with nogil:
            # Each thread has its own floating-point mode, so every step needs the same team.
            if was_dynamic:
                omp_set_dynamic(False)
            start = omp_get_wtime()
            cpu = -switch_mode(True, threads)
            for index in range(self.count):
                if timed:
                    began = omp_get_wtime()
                (<Step>self.pointers[index]).run(&run)
                if overflowed:
                    break
                if timed:
                    self.times[index] = omp_get_wtime() - began
            cpu += switch_mode(False, threads)
            seconds = omp_get_wtime() - start
            if was_dynamic:
                omp_set_dynamic(True)
        self.contention.note_run(threads, seconds, cpu)
        if overflowed:
            raise self.overflow_error(index)
        return [self.times[index] for index in range(self.count)] if timed else None
