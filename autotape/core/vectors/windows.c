/* Depthwise convolution, pooling and resampling, on eight channels at a time. */
#include "vectors.h"
#if HAS_VECTORS
#include "lanes.h"

enum { AT_ONCE = 4, WIDE = AT_ONCE * LANES, POSITIONS_AT_ONCE = 32 };

typedef struct {
    Taps taps;
    const float *first, *second; /* The operands besides the images */
    float* out;
    int parts;
} Work;

/* Sums of `count` pairs of rows of channels. A pair is left out if its place is padding. */
INLINE void add_products(float* out, int adds, const float* image, const int32_t* places,
                         ptrdiff_t step, const float* factors, ptrdiff_t count, ptrdiff_t channels) {
    ptrdiff_t j = 0;
    for (; j + WIDE <= channels; j += WIDE) {
        Floats* to = (Floats*)(out + j);
        Floats a = all(0), b = all(0), c = all(0), d = all(0);
        for (ptrdiff_t k = 0; k < count; k++) {
            if (places[k * step] < 0) continue;
            const Floats* x = (const Floats*)(image + places[k * step] * channels + j);
            const Floats* y = (const Floats*)(factors + k * channels + j);
            a += x[0] * y[0], b += x[1] * y[1], c += x[2] * y[2], d += x[3] * y[3];
        }
        if (adds) a += to[0], b += to[1], c += to[2], d += to[3];
        to[0] = a, to[1] = b, to[2] = c, to[3] = d;
    }
    for (; j < channels; j += LANES) {
        const ptrdiff_t lanes = channels - j;
        Floats sum = all(0);
        for (ptrdiff_t k = 0; k < count; k++)
            if (places[k * step] >= 0)
                sum += load(image + places[k * step] * channels + j, lanes) *
                       load(factors + k * channels + j, lanes);
        if (adds) sum += load(out + j, lanes);
        store(out + j, sum, lanes);
    }
}

/* Runs the statement that follows for each of a part's positions, in all the images. */
#define FOR_EACH_POSITION(t, parts)                                                        \
    for (ptrdiff_t row = t.batch * t.positions * part / parts, position = row % t.positions, \
                   example = row / t.positions, end = t.batch * t.positions * (part + 1) / parts; \
         row < end; row++, position = position + 1 < t.positions ? position + 1 : (example++, 0))

static int parts_of(const Taps* t, ptrdiff_t items) {
    return parts_for(items, (double)t->batch * t->positions * t->count * t->channels);
}

INLINE void convolve_part_body(void* context, int part, int worker) {
    const Work work = *(const Work*)context;
    const Taps t = work.taps;
    FOR_EACH_POSITION(t, work.parts)
        add_products(work.out + row * t.channels, 0, t.images + example * t.pixels * t.channels,
                     t.places + position * t.count, 1, work.first, t.count, t.channels);
}
TASK(convolve_part)

void convolve_channels(const Taps* t, const float* weights, float* out) {
    Work work = {*t, weights, NULL, out, parts_of(t, t->batch * t->positions)};
    run_parts(convolve_part, &work, work.parts);
}

INLINE void correlate_part_body(void* context, int part, int worker) {
    const Work work = *(const Work*)context;
    const Taps t = work.taps;
    for (ptrdiff_t i = t.batch * part / work.parts; i < t.batch * (part + 1) / work.parts; i++)
        /* A few positions at a time, so that each tap finds their pixels in the cache */
        for (ptrdiff_t start = 0; start < t.positions; start += POSITIONS_AT_ONCE)
            for (ptrdiff_t tap = 0; tap < t.count; tap++)
                add_products(work.out + (i * t.count + tap) * t.channels, start > 0,
                             t.images + i * t.pixels * t.channels, t.places + start * t.count + tap,
                             t.count, work.first + (i * t.positions + start) * t.channels,
                             least(POSITIONS_AT_ONCE, t.positions - start), t.channels);
}
TASK(correlate_part)

void correlate_channels(const Taps* t, const float* gradient, float* out) {
    Work work = {*t, gradient, NULL, out, parts_of(t, t->batch)};
    run_parts(correlate_part, &work, work.parts);
}

INLINE void blend_part_body(void* context, int part, int worker) {
    const Work work = *(const Work*)context;
    const Taps t = work.taps;
    FOR_EACH_POSITION(t, work.parts) {
        const float* image = t.images + example * t.pixels * t.channels;
        const float* weights = work.first + position * t.count;
        const int32_t* places = t.places + position * t.count;
        float* out = work.out + row * t.channels;
        ptrdiff_t j = 0;
        for (; j + WIDE <= t.channels; j += WIDE) {
            Floats a = all(0), b = all(0), c = all(0), d = all(0), *to = (Floats*)(out + j);
            for (ptrdiff_t k = 0; k < t.count; k++) {
                if (places[k] < 0) continue;
                const Floats *x = (const Floats*)(image + places[k] * t.channels + j), w = all(weights[k]);
                a += x[0] * w, b += x[1] * w, c += x[2] * w, d += x[3] * w;
            }
            to[0] = a, to[1] = b, to[2] = c, to[3] = d;
        }
        for (; j + LANES <= t.channels; j += LANES) {
            Floats sum = all(0);
            for (ptrdiff_t k = 0; k < t.count; k++)
                if (places[k] >= 0) sum += load(image + places[k] * t.channels + j, LANES) * weights[k];
            store(out + j, sum, LANES);
        }
        for (; j < t.channels; j++) {
            float sum = 0;
            for (ptrdiff_t k = 0; k < t.count; k++)
                if (places[k] >= 0) sum += image[places[k] * t.channels + j] * weights[k];
            out[j] = sum;
        }
    }
}
TASK(blend_part)

void blend_pixels(const Taps* t, const float* weights, float* out) {
    Work work = {*t, weights, NULL, out, parts_of(t, t->batch * t->positions)};
    run_parts(blend_part, &work, work.parts);
}

INLINE void largest_of(const Taps* t, const float* image, const int32_t* places, float* out,
                       ptrdiff_t lanes) {
    Floats best = all(-__builtin_inff());
    for (ptrdiff_t k = 0; k < t->count; k++) {
        if (places[k] < 0) continue;
        Floats x = load(image + places[k] * t->channels, lanes);
        best = choose((x > best) | (x != x), x, best);
    }
    store(out, best, lanes);
}

INLINE void largest_part_body(void* context, int part, int worker) {
    const Work work = *(const Work*)context;
    const Taps t = work.taps;
    const ptrdiff_t whole = t.channels / LANES * LANES;
    FOR_EACH_POSITION(t, work.parts) {
        const float* image = t.images + example * t.pixels * t.channels;
        const int32_t* places = t.places + position * t.count;
        float* out = work.out + row * t.channels;
        for (ptrdiff_t j = 0; j < whole; j += LANES) largest_of(&t, image + j, places, out + j, LANES);
        if (whole < t.channels) largest_of(&t, image + whole, places, out + whole, t.channels - whole);
    }
}
TASK(largest_part)

void find_largest(const Taps* t, float* out) {
    Work work = {*t, NULL, NULL, out, parts_of(t, t->batch * t->positions)};
    run_parts(largest_part, &work, work.parts);
}

INLINE void share_of(const Taps* t, const float* image, const int32_t* places, Floats best,
                     Floats share, float* totals, ptrdiff_t lanes) {
    Ints ties = {0};
    for (ptrdiff_t k = 0; k < t->count; k++) {
        if (places[k] < 0) continue;
        Floats x = load(image + places[k] * t->channels, lanes);
        ties -= (x == best) | (x != x);
    }
    share /= __builtin_convertvector(ties, Floats);
    for (ptrdiff_t k = 0; k < t->count; k++) {
        if (places[k] < 0) continue;
        Floats x = load(image + places[k] * t->channels, lanes);
        float* to = totals + places[k] * t->channels;
        store(to, load(to, lanes) + (Floats)((Ints)share & ((x == best) | (x != x))), lanes);
    }
}

INLINE void share_part_body(void* context, int part, int worker) {
    const Work work = *(const Work*)context;
    const Taps t = work.taps;
    const ptrdiff_t whole = t.channels / LANES * LANES, rest = t.channels - whole;
    for (ptrdiff_t i = t.batch * part / work.parts; i < t.batch * (part + 1) / work.parts; i++) {
        const float* image = t.images + i * t.pixels * t.channels;
        float* totals = work.out + i * t.pixels * t.channels;
        memset(totals, 0, t.pixels * t.channels * sizeof(float));
        for (ptrdiff_t position = 0; position < t.positions; position++) {
            const int32_t* places = t.places + position * t.count;
            const float* best = work.first + (i * t.positions + position) * t.channels;
            const float* share = work.second + (i * t.positions + position) * t.channels;
            for (ptrdiff_t j = 0; j < whole; j += LANES)
                share_of(&t, image + j, places, load(best + j, LANES), load(share + j, LANES),
                         totals + j, LANES);
            if (rest)
                share_of(&t, image + whole, places, load(best + whole, rest),
                         load(share + whole, rest), totals + whole, rest);
        }
    }
}
TASK(share_part)

void share_out(const Taps* t, const float* largest, const float* shares, float* out) {
    Work work = {*t, largest, shares, out, parts_of(t, t->batch)};
    run_parts(share_part, &work, work.parts);
}

#endif
