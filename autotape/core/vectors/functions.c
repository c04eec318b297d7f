/* Activations and their slopes, softmax and draws, each in one pass over memory.
 *
 * The polynomials are minimax fits or series. Each function keeps its relative precision in its
 * tails.
 */
#include "vectors.h"
#if HAS_VECTORS
#include <math.h>

#include "lanes.h"

INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats with_sign_of(Floats x, Floats y) { return (Floats)((Ints)x ^ ((Ints)y & INT32_MIN)); }
/* These two keep a NaN. */
INLINE Floats at_least(Floats x, float low) { return choose(x < all(low), all(low), x); }
INLINE Floats within(Floats x, float end) { return -at_least(-at_least(x, -end), -end); }

/* exp(x), for x <= 0, as 2**n exp(r) */
INLINE Floats decay(Floats x) {
    const float rounder = 12582912; /* Adding it leaves the nearest integer in the low bits. */
    /* Below this the result is 0, and computing that would pass through slow subnormal numbers. */
    const Ints vanishes = x < all(-104);
    x = choose(vanishes, all(0), x);
    Floats shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    Floats p = 0.0416668537f + r * (0.00836316237f + r * 0.00139012903f);
    p = 1 + (r + r * r * (0.499999996f + r * (0.166665772f + r * p)));
    /* In two factors, since 2**n itself may be subnormal */
    return choose(vanishes, all(0), p * (Floats)(((Words)shifted + 127 + 32) << 23) * 0x1p-32f);
}

INLINE Floats logistic(Floats x) {
    Floats e = decay(-magnitude(x));
    return choose(x < all(0), e, all(1)) / (1 + e);
}

INLINE Floats logistic_slope(Floats x) {
    Floats e = decay(-magnitude(x));
    return e / ((1 + e) * (1 + e));
}

/* log(1 + e) is 2 atanh(e / (2 + e)), whose series is short for e <= 1. */
INLINE Floats softplus(Floats x) {
    Floats e = decay(-magnitude(x)), t = e / (1 + 0.5f * e);
    Floats z = 0.5f * at_least(t, 0x1p-16f); /* A subnormal square would be slow. */
    z *= z;
    Floats p = 1 / 9.f + z * (1 / 11.f + z * (1 / 13.f + z * (1 / 15.f)));
    return at_least(x, 0) + t * (1 + z * (1 / 3.f + z * (1 / 5.f + z * (1 / 7.f + z * p))));
}

/* expm1(min(x, 0)) */
INLINE Floats lower_expm1(Floats x) {
    x = -at_least(-x, 0);
    Floats p = 1 / 120.f + x * (1 / 720.f + x * (1 / 5040.f + x * (1 / 40320.f)));
    p = x * (1 + x * (0.5f + x * (1 / 6.f + x * (1 / 24.f + x * p))));
    return choose(x > all(-0.5f), p, decay(x) - 1);
}

INLINE Floats tanh_slope(Floats x) { return 4 * logistic_slope(2 * x); }

INLINE Floats tanh_curvature(Floats x) {
    Floats size = magnitude(x), e = decay(-2 * size), share = 1 / (1 + e), z = size * size;
    Floats series = 0.133188769f + z * (-0.052589317f + z * 0.0163154367f);
    series = size * (0.999999968f + z * (-0.33332795f + z * series));
    Floats tanh = choose(size < all(0.55f), series, (1 - e) * share);
    return with_sign_of(-8 * e * share * share * tanh, x);
}

/* The normal distribution function at -|x|, over exp(-x**2 / 2) */
INLINE Floats scaled_tail(Floats x) {
    Floats t = 4 / (4 + magnitude(x));
    Floats p = -0.193024128f + t * (0.285110778f + t * (-0.14753807f + t * 0.0246493137f));
    p = 0.102731759f + t * (0.0368100872f + t * (0.192808782f + t * p));
    return t * (0.0997886542f + t * (0.0986627893f + t * p));
}

INLINE Floats gelu(Floats x) {
    x = at_least(x, -40);
    Floats tail = decay(-0.5f * x * x) * scaled_tail(x);
    return x * choose(x < all(0), tail, 1 - tail);
}

INLINE Floats gelu_slope(Floats x) {
    x = within(x, 40);
    Floats below = decay(-0.5f * x * x) * (scaled_tail(x) - 0.398942280f * magnitude(x));
    return choose(x < all(0), below, 1 - below);
}

/* The slope of x * logistic(u), given x times the slope of u */
INLINE Floats gated_slope(Floats u, Floats stretch) {
    Floats e = decay(-magnitude(u)), upper = 1 / (1 + e), lower = e * upper;
    Ints is_low = u < all(0);
    return choose(is_low, lower, upper) * (1 + stretch * choose(is_low, upper, lower));
}

INLINE Floats silu(Floats x) { return at_least(x, -800) * logistic(x); }
INLINE Floats silu_slope(Floats x) { return gated_slope(x, within(x, 800)); }

static const float LINEAR = 1.59576912f, CUBIC = 0.0713548163f;

INLINE Floats approximate_gelu(Floats x) {
    return at_least(x, -40) * logistic(x * (LINEAR + CUBIC * x * x));
}

INLINE Floats approximate_gelu_slope(Floats x) {
    x = within(x, 40);
    return gated_slope(x * (LINEAR + CUBIC * x * x), x * (LINEAR + 3 * CUBIC * x * x));
}

#define LOOP_PARAMETERS (char** data, const ptrdiff_t* size, const ptrdiff_t* steps, void* unused)
#define DEFINE_LOOP(f)                                                                            \
    INLINE void f##_loop_body LOOP_PARAMETERS {                                                   \
        const char* x = data[0];                                                                  \
        char* y = data[1];                                                                        \
        const ptrdiff_t from = steps[0], to = steps[1];                                           \
        for (ptrdiff_t left = size[0]; left > 0; left -= LANES) {                                 \
            const int is_dense = left >= LANES && from == sizeof(float) && to == sizeof(float);   \
            float lanes[LANES];                                                                   \
            for (int at = 0; !is_dense && at < LANES; at++)                                       \
                lanes[at] = at < left ? *(const float*)(x + at * from) : 0;                       \
            *(Floats*)(is_dense ? (float*)y : lanes) =                                            \
                f(*(const Floats*)(is_dense ? (const float*)x : lanes));                          \
            for (int at = 0; !is_dense && at < least(left, LANES); at++)                          \
                *(float*)(y + at * to) = lanes[at];                                               \
            x += LANES * from, y += LANES * to;                                                   \
        }                                                                                         \
    }                                                                                             \
    VERSIONS(f##_loop, LOOP_PARAMETERS, (data, size, steps, unused))
#define LIST_LOOP(f) {#f, f##_loop},
#define EACH_FUNCTION(step)                                                               \
    step(logistic) step(logistic_slope) step(tanh_slope) step(tanh_curvature) step(gelu)  \
    step(gelu_slope) step(silu) step(silu_slope) step(approximate_gelu)                   \
    step(approximate_gelu_slope) step(softplus) step(lower_expm1)

EACH_FUNCTION(DEFINE_LOOP)
Function float_functions[] = {EACH_FUNCTION(LIST_LOOP) {NULL, NULL}};

typedef struct {
    const float* x;
    const uint8_t* kept;
    float *p, *sums;
    ptrdiff_t kept_rows, rows, length;
    int parts;
} Logits;

/* Those that are left out, or lie past the row's end, are -inf. */
INLINE Floats logits_at(const float* x, const uint8_t* kept, ptrdiff_t at, ptrdiff_t length) {
    const ptrdiff_t count = least(LANES, length - at);
    Ints counts = (Ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count;
    if (kept) {
        /* Each lane takes the word that holds its flag, and keeps that byte of it. */
        static const uint8_t bytes[LANES][4] = {{255}, {0, 255}, {0, 0, 255}, {0, 0, 0, 255},
                                                {255}, {0, 255}, {0, 0, 255}, {0, 0, 0, 255}};
        uint32_t low, high;
        Words own;
        uint8_t last[LANES] = {0};
        for (int lane = 0; count < LANES && lane < count; lane++) last[lane] = kept[at + lane];
        const uint8_t* flags = count < LANES ? last : kept + at;
        memcpy(&low, flags, 4), memcpy(&high, flags + 4, 4), memcpy(&own, bytes, sizeof own);
        counts = ((Words){low, low, low, low, high, high, high, high} & own) != 0;
    }
    return choose(counts, load(x + at, count), all(-INFINITY));
}

INLINE void softmax_part_body(void* context, int part, int worker) {
    enum { STRETCH = 32 * LANES }; /* Of terms that are added in single precision */
    const Logits r = *(const Logits*)context;
    for (ptrdiff_t row = r.rows * part / r.parts; row < r.rows * (part + 1) / r.parts; row++) {
        const float* x = r.x + row * r.length;
        const uint8_t* kept = r.kept ? r.kept + row % r.kept_rows * r.length : NULL;
        float *p = r.p + row * r.length, largest = -INFINITY;
        Floats best = all(-INFINITY);
        for (ptrdiff_t at = 0; at < r.length; at += LANES) {
            Floats logits = logits_at(x, kept, at, r.length);
            best = choose(logits > best, logits, best); /* A NaN shows in the total. */
        }
        for (int lane = 0; lane < LANES; lane++) largest = best[lane] > largest ? best[lane] : largest;
        largest = largest == -INFINITY ? 0 : largest;
        double total = 0;
        for (ptrdiff_t start = 0; start < r.length; start += STRETCH) {
            Floats sum = all(0);
            for (ptrdiff_t at = start; at < least(r.length, start + STRETCH); at += LANES) {
                Floats power = decay(logits_at(x, kept, at, r.length) - largest);
                store(p + at, power, r.length - at);
                sum += power;
            }
            total += ((sum[0] + sum[1]) + (sum[2] + sum[3])) + ((sum[4] + sum[5]) + (sum[6] + sum[7]));
        }
        const float share = total == 0 ? 0 : 1 / total;
        for (ptrdiff_t at = 0; at < r.length; at += LANES)
            store(p + at, load(p + at, r.length - at) * share, r.length - at);
        r.sums[2 * row] = largest, r.sums[2 * row + 1] = total;
    }
}
TASK(softmax_part)

void softmax_rows(const float* x, const uint8_t* kept, ptrdiff_t kept_rows, float* p, float* sums,
                  ptrdiff_t rows, ptrdiff_t length) {
    Logits work = {x, kept, p, sums, kept_rows, rows, length, parts_for(rows, 6.0 * rows * length)};
    run_parts(softmax_part, &work, work.parts);
}

typedef struct {
    uint32_t words[3];
    float* out;
    ptrdiff_t count;
    int parts;
} Draw;

/* Threefry, as in ops/random/threefry.py. Four vectors at once keep the processor's units busy. */
INLINE void draw_part_body(void* context, int part, int worker) {
    enum { AT_ONCE = 4 };
    static const int rotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    const Draw d = *(const Draw*)context;
    const ptrdiff_t end = d.count * (part + 1) / d.parts;
    for (ptrdiff_t at = d.count * part / d.parts; at < end; at += AT_ONCE * LANES) {
        Words a[AT_ONCE] = {0}, b[AT_ONCE] = {0};
#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++) {
            a[v] += d.words[0];
            b[v] = (Words){0, 1, 2, 3, 4, 5, 6, 7} + ((uint32_t)(at + v * LANES) + d.words[1]);
        }
#pragma GCC unroll 20
        for (int round = 0; round < 20; round++) {
            const int rotation = rotations[round / 4 % 2][round % 4], group = round / 4 + 1;
#pragma GCC unroll 4
            for (int v = 0; v < AT_ONCE; v++) {
                a[v] += b[v];
                b[v] = (b[v] << rotation | b[v] >> (32 - rotation)) ^ a[v];
                if (round % 4 == 3)
                    a[v] += d.words[group % 3], b[v] += d.words[(group + 1) % 3] + group;
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < AT_ONCE; v++) {
            Floats from_one = (Floats)((a[v] ^ b[v]) >> 9 | 0x3F800000);
            store(d.out + at + v * LANES, from_one - 1, end - at - v * LANES);
        }
    }
}
TASK(draw_part)

void draw_fractions(uint32_t first_word, uint32_t second_word, float* out, ptrdiff_t count) {
    Draw work = {{first_word, second_word, first_word ^ second_word ^ 0x1BD11BDA}, out, count};
    work.parts = parts_for(count, 8.0 * count);
    run_parts(draw_part, &work, work.parts);
}

#endif
