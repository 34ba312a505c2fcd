/* Runs a parallel region of one thread as a plain call. CMakeLists.txt links it into every module.

   libgomp allocates a team and makes a system call even for one thread, which takes as long as a
   small layer. Outside any region, the OpenMP calls in the body already answer for a team of one. */
#include <omp.h>

void __real_GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);

void __wrap_GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags) {
    if (threads == 1 && !omp_get_level()) body(data);
    else __real_GOMP_parallel(body, data, threads, flags);
}
