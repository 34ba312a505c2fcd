from libc.stdint cimport uint64_t


cdef struct Run:
    Py_ssize_t samples       # In this run; a plan may hold more.
    Py_ssize_t first_sample  # Their place in the batch, where that is run in parts.
    int threads
    float* scratch
    Py_ssize_t scratch_size
    uint64_t seed
    uint64_t step
    double rate
    double gradient_scale


cdef class Step:
    cdef void run(self, const Run* run) noexcept nogil
