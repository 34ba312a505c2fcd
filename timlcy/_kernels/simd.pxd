"""Declares the vector operations of include/timlcy/simd.h and the products of tile.h.

Cython takes `real` for `float`, so pointers to either are declared as `float*` here.
"""

from libc.stdint cimport int32_t, uint8_t

cdef extern from "timlcy/simd.h" nogil:
    enum:
        LANES
        UNCLAMPED, ABOVE_ZERO, ZERO_TO_HIGH, LOW_TO_HIGH
    ctypedef struct vec:
        pass
    ctypedef struct ivec:
        pass

    vec vzero()
    vec vsplat(float x)
    vec vload(const float* p)
    vec vload_next(const float** p, Py_ssize_t stride)
    vec vload_bytes(const uint8_t* p)
    vec vload_integers(const int32_t* p)
    void vstore(float* p, vec x)
    void vstore_next(float** p, Py_ssize_t stride, vec x)
    void vstore_first(float* p, vec x, Py_ssize_t count)
    void vstore_bytes(uint8_t* p, vec x, Py_ssize_t count)
    void vstore_integers(int32_t* p, vec x, Py_ssize_t count)
    void vfence()
    vec vadd(vec a, vec b)
    vec vsub(vec a, vec b)
    vec vmul(vec a, vec b)
    vec vdiv(vec a, vec b)
    vec vfma(vec a, vec b, vec c)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vlarger(vec x, vec best)
    vec vclamp(vec x, vec low, vec high)
    vec vclamp_as(int kind, vec x, vec low, vec high)
    vec vkeep_between(int kind, vec y, vec low, vec high, vec x)
    int clamp_kind(const float* bounds)
    vec vabs(vec x)
    vec vreciprocal(vec x)
    vec vrough_sqrt(vec x)
    vec vkeep(ivec mask, vec x)
    vec vsqrt(vec x)
    vec vtwo_to(vec n)
    ivec vgreater(vec a, vec b)
    ivec vequal(vec a, vec b)
    vec vselect(ivec mask, vec a, vec b)
    vec vfirst(vec x, Py_ssize_t count, vec rest)
    vec vharmless(vec x, Py_ssize_t count)
    float vlane(vec x, int lane)
    float vsum(vec x)
    void prefetch "__builtin_prefetch"(const void* p)

cdef extern from "timlcy/tile.h" nogil:
    enum:
        PANEL
        TILE_ROWS
    ctypedef struct Product:
        const float* a
        const float* b
        const float* bias
        const float* start
        float* c
        Py_ssize_t a_stride, b_stride, start_stride, c_stride
        Py_ssize_t rows, columns, depth
        const float* clamp
        Py_ssize_t ahead, last_ahead
        int schedule

    vec accumulate(vec a, vec b, vec sum)
    void multiply(const Product* product)
    void multiply_plain(const Product* product)
    void multiply_transposed(const Product* product)
