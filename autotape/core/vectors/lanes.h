/* Vectors of eight floats, and how one source becomes a version for each kind of processor. */
#ifndef AUTOTAPE_LANES_H
#define AUTOTAPE_LANES_H

#include <string.h>

#include "vectors.h"

#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define FOR_AVX2 __attribute__((target("avx2,fma")))
#define FOR_AVX512 __attribute__((target("avx512f")))
#define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define HAS_AVX512 __builtin_cpu_supports("avx512f")
#else
#define FOR_AVX2
#define FOR_AVX512
#define HAS_AVX2 0
#define HAS_AVX512 0
#endif

/* Defines `name`, which runs the inline function `name_body` as compiled for this processor. */
#define VERSIONS(name, parameters, arguments)                              \
    FOR_AVX2 static void name##_for_avx2 parameters { name##_body arguments; } \
    static void name parameters {                                          \
        if (HAS_AVX2) name##_for_avx2 arguments;                           \
        else name##_body arguments;                                        \
    }
#define TASK(name) VERSIONS(name, (void* context, int part, int worker), (context, part, worker))

enum { LANES = 8 };
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE ptrdiff_t divided_up(ptrdiff_t a, ptrdiff_t b) { return (a + b - 1) / b; }

/* Through integers, since GCC may fill a vector of floats lane by lane, on every trip of a loop. */
INLINE Floats all(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (Floats)((Ints){0} + bits);
}

INLINE Floats choose(Ints where, Floats x, Floats y) {
    return (Floats)(((Ints)x & where) | ((Ints)y & ~where));
}

/* The first `count` lanes, or all of them. The others are 0. */
INLINE Floats load(const float* from, ptrdiff_t count) {
    if (count >= LANES) return *(const Floats*)from;
    float lanes[LANES] = {0};
    for (int at = 0; at < count; at++) lanes[at] = from[at];
    return *(Floats*)lanes;
}

INLINE void store(float* to, Floats x, ptrdiff_t count) {
    if (count >= LANES) {
        *(Floats*)to = x;
        return;
    }
    float lanes[LANES];
    *(Floats*)lanes = x;
    for (int at = 0; at < count; at++) to[at] = lanes[at];
}

#endif
