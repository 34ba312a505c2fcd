/* Included ahead of every file that Cython writes, to change two of its habits. */
#ifndef TIMLCY_CYTHON_H
#define TIMLCY_CYTHON_H

/* Kernels pass constants to `cdef inline` helpers, and rely on loops unrolling around them. */
#ifndef __SANITIZE_ADDRESS__
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

/* Before each prange, Cython takes the GIL to learn whether it must release it. Ours never run
   under the GIL, so that would only make kernels wait for a busy Python thread. Calls, which have
   no argument, become an empty state; the definition, whose argument is `void`, is renamed. */
#define __Pyx_SaveUnknownThread(argument) TIMLCY_SAVE_THREAD_##argument
#define TIMLCY_SAVE_THREAD_ ((__Pyx_UnknownThreadState){0})
#define TIMLCY_SAVE_THREAD_void __attribute__((unused)) timlcy_unused_save_thread(void)

#endif
