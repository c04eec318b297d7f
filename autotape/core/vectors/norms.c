/* Normalisation and its gradient.
 *
 * A slice whose runs are long is taken alone, with the lanes along a run. Slices whose runs are
 * short are taken side by side, in a tile, with a lane for each column.
 */
#include "vectors.h"
#if HAS_VECTORS
#include <math.h>

#include "lanes.h"

enum { TILE = 128, STRETCH = 32 }; /* Columns of a tile, and rows that are added in registers */
enum { CACHED = 1 << 16 };         /* Floats */
enum { VALUES, SQUARES, PRODUCTS };

typedef double Doubles __attribute__((vector_size(32), aligned(8), may_alias));

typedef struct {
    Slices slices;
    const float *x, *y, *factors; /* The last two are for the gradient, where `x` is a gradient. */
    float *out, *moments;
    float epsilon;
    int parts;
} Work;

/* Some adjacent slices. In arrays of parameters, each column of a tile has an element. */
typedef struct {
    const float *x, *y;
    ptrdiff_t count, stride, width, groups;
} Tile;

INLINE void add_in_doubles(Doubles* sums, Floats x, int squares) {
    const Doubles low = {x[0], x[1], x[2], x[3]}, high = {x[4], x[5], x[6], x[7]};
    if (squares) sums[0] += low * low, sums[1] += high * high;
    else sums[0] += low, sums[1] += high;
}

INLINE Floats term(Tile t, int kind, ptrdiff_t at, ptrdiff_t lanes, Floats mean, Floats rest) {
    const Floats x = load(t.x + at, lanes);
    if (kind == SQUARES) {
        if (lanes >= LANES) return x - mean - rest;
        return choose((Ints){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)lanes, x - mean - rest, all(0));
    }
    if (kind == PRODUCTS) return x * load(t.y + at, lanes);
    return x;
}

/* For each slice. In double precision, no square overflows or underflows. */
INLINE void average(Tile t, int is_tiled, int kind, const float* mean, const float* rest,
                    double* averages) {
    const double size = (double)t.count * t.width;
    if (!is_tiled) {
        const Floats a = all(kind == SQUARES ? *mean : 0), b = all(kind == SQUARES ? *rest : 0);
        Doubles sums[2] = {0}, others[2] = {0};
        for (ptrdiff_t row = 0; row < t.count; row++) {
            ptrdiff_t at = row * t.stride, end = at + t.width;
            for (; at + 2 * LANES <= end; at += 2 * LANES) {
                add_in_doubles(sums, term(t, kind, at, LANES, a, b), kind == SQUARES);
                add_in_doubles(others, term(t, kind, at + LANES, LANES, a, b), kind == SQUARES);
            }
            for (; at < end; at += LANES)
                add_in_doubles(sums, term(t, kind, at, end - at, a, b), kind == SQUARES);
        }
        const Doubles total = (sums[0] + sums[1]) + (others[0] + others[1]);
        *averages = ((total[0] + total[1]) + (total[2] + total[3])) / size;
        return;
    }
    const ptrdiff_t columns = t.groups * t.width;
    double totals[TILE] = {0};
    for (ptrdiff_t start = 0; start < t.count; start += STRETCH)
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            const ptrdiff_t lanes = columns - j, end = least(t.count, start + STRETCH);
            const Floats a = kind == SQUARES ? load(mean + j, lanes) : all(0);
            const Floats b = kind == SQUARES ? load(rest + j, lanes) : all(0);
            Doubles sums[2] = {0}, *to = (Doubles*)(totals + j);
            for (ptrdiff_t row = start; row < end && lanes >= LANES; row++)
                add_in_doubles(sums, term(t, kind, row * t.stride + j, LANES, a, b), kind == SQUARES);
            for (ptrdiff_t row = start; row < end && lanes < LANES; row++)
                add_in_doubles(sums, term(t, kind, row * t.stride + j, lanes, a, b), kind == SQUARES);
            to[0] += sums[0], to[1] += sums[1];
        }
    for (ptrdiff_t group = 0; group < t.groups; group++) {
        double total = 0;
        for (ptrdiff_t j = 0; j < t.width; j++) total += totals[group * t.width + j];
        averages[group] = total / size;
    }
}

INLINE void set(Tile t, int is_tiled, float* parameters, ptrdiff_t group, float value) {
    if (!is_tiled) *parameters = value;
    for (ptrdiff_t j = 0; is_tiled && j < t.width; j++) parameters[group * t.width + j] = value;
}

/* (x - a - b) * factor, where the gradient has y * b in place of b */
INLINE void write_lanes(Tile t, int is_tiled, int is_gradient, const float* a, const float* b,
                        const float* factor, float* out, ptrdiff_t at, ptrdiff_t j, ptrdiff_t lanes) {
    Floats second = is_tiled ? load(b + j, lanes) : all(*b);
    if (is_gradient) second *= load(t.y + at, lanes);
    const Floats centred = load(t.x + at, lanes) - (is_tiled ? load(a + j, lanes) : all(*a)) - second;
    store(out + at, centred * (is_tiled ? load(factor + j, lanes) : all(*factor)), lanes);
}

/* The address may lie past the array's end, where a prefetch does nothing. */
INLINE void prefetch(const float* from, ptrdiff_t ahead) {
    __builtin_prefetch((const void*)((uintptr_t)from + ahead * sizeof(float)));
}

INLINE void run_tile(const Work* w, Tile t, int is_tiled, int is_gradient, ptrdiff_t first,
                     float* out) {
    double means[TILE], seconds[TILE];
    float a[TILE], b[TILE], factor[TILE];
    if (w->slices.is_centred) average(t, is_tiled, VALUES, NULL, NULL, means);
    for (ptrdiff_t group = 0; group < t.groups; group++) {
        if (!w->slices.is_centred) means[group] = 0;
        set(t, is_tiled, a, group, means[group]);
        /* The mean is kept in two parts, since it may be far larger than the deviations. */
        if (!is_gradient) set(t, is_tiled, b, group, means[group] - (float)means[group]);
    }
    average(t, is_tiled, is_gradient ? PRODUCTS : SQUARES, a, b, seconds);
    for (ptrdiff_t group = 0; group < t.groups; group++) {
        if (is_gradient) {
            set(t, is_tiled, b, group, seconds[group]);
            set(t, is_tiled, factor, group, w->factors[first + group]);
        } else {
            const ptrdiff_t slices = w->slices.outer * w->slices.groups;
            float* moments = w->moments + first + group;
            moments[0] = 1 / sqrt(seconds[group] + w->epsilon);
            moments[slices] = means[group], moments[2 * slices] = seconds[group];
            set(t, is_tiled, factor, group, moments[0]);
        }
    }
    const ptrdiff_t columns = t.groups * t.width;
    /* The next tile is fetched while this one is written, if the cache has room for both. */
    const ptrdiff_t next = columns == t.stride ? t.count * t.stride : columns;
    const ptrdiff_t ahead = t.count * columns <= CACHED ? next : 0;
    for (ptrdiff_t row = 0; row < t.count; row++) {
        ptrdiff_t j = 0, at = row * t.stride;
        for (; j + LANES <= columns; j += LANES) {
            prefetch(t.x + at + j, ahead);
            if (is_gradient) prefetch(t.y + at + j, ahead);
            write_lanes(t, is_tiled, is_gradient, a, b, factor, out, at + j, j, LANES);
        }
        if (j < columns)
            write_lanes(t, is_tiled, is_gradient, a, b, factor, out, at + j, j, columns - j);
    }
}

/* How many slices a tile holds */
static ptrdiff_t side_by_side(const Slices* s) {
    return s->count == 1 || 2 * s->width > TILE ? 1 : TILE / s->width;
}

static ptrdiff_t tile_count(const Slices* s) {
    return s->outer * divided_up(s->groups, side_by_side(s));
}

INLINE void run_part(const Work* given, int part, int is_gradient) {
    const Work w = *given;
    const Slices s = w.slices;
    const ptrdiff_t together = side_by_side(&s), tiles = tile_count(&s), across = tiles / s.outer;
    const ptrdiff_t start = tiles * part / w.parts, end = tiles * (part + 1) / w.parts;
    ptrdiff_t outer = start / across, group = start % across * together;
    for (ptrdiff_t tile = start; tile < end; tile++) {
        const ptrdiff_t stride = s.groups * s.width, at = outer * s.count * stride + group * s.width;
        Tile t = {w.x + at, is_gradient ? w.y + at : NULL, s.count, stride, s.width, 1};
        if (together == 1) {
            run_tile(&w, t, 0, is_gradient, outer * s.groups + group, w.out + at);
        } else {
            t.groups = least(together, s.groups - group);
            run_tile(&w, t, 1, is_gradient, outer * s.groups + group, w.out + at);
        }
        if ((group += together) >= s.groups) group = 0, outer++;
    }
}

INLINE void normalize_part_body(void* context, int part, int worker) { run_part(context, part, 0); }
TASK(normalize_part)
INLINE void project_part_body(void* context, int part, int worker) { run_part(context, part, 1); }
TASK(project_part)

static int parts_of(const Slices* s) {
    return parts_for(tile_count(s), 4.0 * s->outer * s->count * s->groups * s->width);
}

void normalize_slices(const Slices* slices, const float* x, float epsilon, float* y, float* moments) {
    Work work = {*slices, x, NULL, NULL, y, moments, epsilon, parts_of(slices)};
    run_parts(normalize_part, &work, work.parts);
}

void project_slices(const Slices* slices, const float* g, const float* y, const float* factors,
                    float* out) {
    Work work = {*slices, g, y, factors, out, NULL, 0, parts_of(slices)};
    run_parts(project_part, &work, work.parts);
}

#endif
