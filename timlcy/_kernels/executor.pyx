"""Runs a plan's steps in one call, without the GIL."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange
from openmp cimport omp_get_wtime

cdef extern from "timlcy/cpu.h" nogil:
    bint has_avx512()
    bint has_avx2()
    bint has_neon()
    void enter_kernel_mode()
    void leave_kernel_mode()


def cpu_features():
    return {"avx512": has_avx512(), "avx2": has_avx2(), "neon": has_neon(), "generic": True}


cdef class Step:
    """A kernel with its arguments. It trusts them: the binder has checked every buffer."""

    cdef void run(self, const Run* run) noexcept nogil:
        pass


cdef void switch_mode(bint entering, int threads) noexcept nogil:
    cdef int _thread
    for _thread in prange(threads, schedule="static", num_threads=threads):
        if entering:
            enter_kernel_mode()
        else:
            leave_kernel_mode()


@cython.final
cdef class Program:
    """Steps in order. `owners` keeps the memory that they use alive."""

    cdef object steps, owners
    cdef void** pointers
    cdef double* times
    cdef Py_ssize_t count, scratch_size
    cdef float* scratch

    def __cinit__(self, steps, size_t scratch, Py_ssize_t scratch_size, owners):
        self.steps, self.owners = tuple(steps), owners
        self.scratch, self.scratch_size = <float*>scratch, scratch_size
        self.count = len(self.steps)
        self.pointers = <void**>PyMem_Malloc(self.count * sizeof(void*))
        self.times = <double*>PyMem_Malloc(self.count * sizeof(double))
        if not self.pointers or not self.times:
            raise MemoryError
        for index, step in enumerate(self.steps):
            self.pointers[index] = <void*><Step?>step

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
        cdef Run run = Run(
            samples, first_sample, threads, self.scratch, self.scratch_size,
            seed, step, rate, gradient_scale,
        )
        cdef Py_ssize_t index
        cdef double began = 0
        with nogil:
            switch_mode(True, threads)
            for index in range(self.count):
                if timed:
                    began = omp_get_wtime()
                (<Step>self.pointers[index]).run(&run)
                if timed:
                    self.times[index] = omp_get_wtime() - began
            switch_mode(False, threads)
        return [self.times[index] for index in range(self.count)] if timed else None
