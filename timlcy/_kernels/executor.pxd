from libc.stdint cimport uint64_t


cdef struct Run:
    Py_ssize_t samples       # In this run; a plan may hold more.
    Py_ssize_t first_sample  # Their place in the batch, where that is run in parts.
    int threads
    void* scratch
    Py_ssize_t scratch_bytes
    uint64_t seed
    uint64_t step
    double rate
    double gradient_scale
    double worth_sharing     # The operations above which a step uses the threads.
    bint* overflowed         # Set by a step in which a value was too large for float16.


cdef struct Scratch:
    # The bytes of working space that a step needs: for all threads together, then for each.
    Py_ssize_t shared, each


cdef class Step:
    cdef Scratch scratch

    cdef void run(self, const Run* run) noexcept nogil
