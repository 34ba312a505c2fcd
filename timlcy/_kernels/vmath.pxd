"""Functions of a vector, right for huge and infinite arguments, and NaN for NaN."""

from timlcy._kernels.common cimport IS_FLOAT16
from timlcy._kernels.simd cimport (
    vabs, vadd, vclamp, vdiv, vec, vfma, vgreater, vmax, vmul, vreciprocal, vselect, vsplat, vsub,
    vtwo_to, vzero,
)


cdef inline vec horner(vec x, vec rest, float coefficient) noexcept nogil:
    return vfma(rest, x, vsplat(coefficient))


cdef inline vec vnegative(vec x) noexcept nogil:
    return vmul(x, vsplat(-1))


cdef inline vec if_positive(vec x, vec then, vec otherwise) noexcept nogil:
    return vselect(vgreater(x, vzero()), then, otherwise)


cdef inline vec small_expm1(vec r) noexcept nogil:
    """exp(r) - 1 for |r| up to log(2) / 2, by Taylor's series."""
    # Terms are paired, since one long chain would leave the multipliers waiting.
    cdef vec square = vmul(r, r), p = horner(r, vsplat(1 / 5040.0), 1 / 720.0)
    p = vfma(p, square, horner(r, vsplat(1 / 120.0), 1 / 24.0))
    p = vfma(p, square, horner(r, vsplat(1 / 6.0), 0.5))
    return vfma(p, square, r)


cdef inline vec nearest_power(vec x) noexcept nogil:
    """The whole n for which 2**n is nearest to exp(x)."""
    cdef vec rounder = vsplat(12582912)  # 1.5 * 2**23: adding it drops a float's fraction.
    return vsub(vfma(x, vsplat(1.4426950408889634), rounder), rounder)


cdef inline vec exp_near(vec x, vec n) noexcept nogil:
    # log(2) in two parts, of which the first has few enough bits to multiply exactly.
    cdef vec r = vfma(n, vsplat(2.1219444005469057e-4), vfma(n, vsplat(-0.693359375), x))
    return vmul(vadd(small_expm1(r), vsplat(1)), vtwo_to(n))


cdef inline vec vexp(vec x) noexcept nogil:
    x = vclamp(x, vsplat(-88), vsplat(89))
    return exp_near(x, vclamp(nearest_power(x), vsplat(-126), vsplat(127)))


cdef inline vec vexpm1(vec x) noexcept nogil:
    return vselect(vgreater(vsplat(0.34), vabs(x)), small_expm1(x), vsub(vexp(x), vsplat(1)))


cdef inline vec vsigmoid(vec x) noexcept nogil:
    # exp(89) is infinite, which gives exactly 0. A float16 step would report that as an overflow.
    x = vclamp(vnegative(x), vsplat(-87), vsplat(88 if IS_FLOAT16 else 89))
    return vreciprocal(vadd(vsplat(1), exp_near(x, nearest_power(x))))


cdef inline vec vtanh(vec x) noexcept nogil:
    cdef vec e = vexpm1(vmul(vabs(x), vsplat(-2)))
    cdef vec negative = vdiv(e, vadd(e, vsplat(2)))
    return if_positive(x, vnegative(negative), negative)


cdef inline vec verf(vec x) noexcept nogil:
    """Abramowitz and Stegun's 7.1.26, and Taylor's series near 0, where that loses digits."""
    cdef vec square = vmul(x, x), t = vreciprocal(horner(vabs(x), vsplat(0.3275911), 1))
    cdef vec p = horner(t, horner(t, vsplat(1.061405429), -1.453152027), 1.421413741)
    p = vmul(t, horner(t, horner(t, p, -0.284496736), 0.254829592))
    cdef vec negative = vfma(p, vexp(vnegative(square)), vsplat(-1))
    p = horner(square, horner(square, horner(square, vsplat(-1 / 42.0), 0.1), -1 / 3.0), 1)
    return vselect(
        vgreater(vsplat(0.06), square),
        vmul(vmul(x, vsplat(1.1283791670955126)), p),
        if_positive(x, vnegative(negative), negative),
    )


cdef inline vec gated(vec x, vec gate) noexcept nogil:
    """x * gate, for a gate that falls to 0 faster than x falls to minus infinity."""
    return vmul(vmax(vsplat(-1e30), x), gate)
