"""include/timlcy/int8_simd.h and int8_tile.h, which say what each of these does."""

from libc.stdint cimport int8_t, int16_t, int32_t

from timlcy._kernels.simd cimport ivec, vec

cdef extern from "timlcy/int8_simd.h" nogil:
    enum:
        QLANES, WLANES
    ctypedef struct qvec:
        pass
    ctypedef struct hvec:
        pass
    ctypedef struct wvec:
        pass
    ctypedef struct Multipliers:
        pass
    ctypedef struct Rounding:
        pass
    ctypedef struct Range:
        int32_t zero, low, high

    Py_ssize_t hidden(Py_ssize_t x)
    qvec qload(const int32_t* p)
    qvec qsplat(int32_t x)
    qvec qadd(qvec a, qvec b)
    qvec qsub(qvec a, qvec b)
    qvec qmul(qvec a, qvec b)
    qvec qshift_left(qvec x, int bits)
    qvec qshift_right(qvec x, int bits)
    qvec qmac(qvec sums, hvec x, hvec weights)
    qvec qwiden(hvec x)
    qvec qmagnify(qvec x, qvec shifts)
    Multipliers qmultipliers(qvec m)
    Rounding rounding_to(Range range)
    qvec qscale(qvec x, const Multipliers* m, const Rounding* rounding)
    qvec qoffset(qvec x, Range range)
    void qstore(int8_t* p, qvec x, const Rounding* rounding, Py_ssize_t count)
    void qstore_four(int8_t** p, const qvec* x, const Rounding* rounding)
    void qstore_sums(int32_t* p, qvec x)
    vec qfloats(qvec x, int part)
    qvec qjoin(const ivec* parts)
    ivec vround_small(vec x)

    hvec hload(const int8_t* p)
    hvec hsplat(int x)
    hvec hsub(hvec a, hvec b)
    hvec hload_weights(const int16_t* p)
    hvec has_weights(hvec x)

    wvec wload(const int8_t* p)
    wvec wsplat(int8_t x)
    wvec wxor(wvec a, wvec b)
    wvec wmax(wvec a, wvec b)
    void wstore(int8_t* p, wvec x)
    void wstore_first(int8_t* p, wvec x, Py_ssize_t count)

cdef extern from "timlcy/int8_tile.h" nogil:
    enum:
        QPANEL, QTILE_ROWS, INTERLEAVE, WORD_INTERLEAVE, FACTOR_OFFSET
    ctypedef signed char factor
    ctypedef struct QProduct:
        const factor* a
        const int8_t* b
        const int32_t* bias
        const int32_t* multipliers
        const int32_t* row_terms
        int8_t* c
        int32_t* sums
        Py_ssize_t a_stride, c_stride
        Py_ssize_t rows, columns, depth
        Range range
        bint unpaired, in_order

    void factors_from(factor* p, wvec x)
    int32_t total_of(const factor* row, Py_ssize_t count)
    void qmultiply(const QProduct* product)
