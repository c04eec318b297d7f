/* Depthwise convolution and max pooling, on eight channels at a time. */
#include "vectors.h"
#if HAS_VECTORS
#include "lanes.h"

enum { TERMS_AT_ONCE = 64 }; /* So that the memory which they cover stays in the first-level cache */

typedef struct {
    Product product;
    int parts;
    ptrdiff_t splits;
    float* other; /* The later splits' results, or the totals of `share_out` */
} Work;

INLINE void add_products(const Product* p, float* c, ptrdiff_t row, ptrdiff_t start, ptrdiff_t end,
                         int adds) {
    const float *a = p->a.data + p->a.rows[row], *b = p->b.data;
    const ptrdiff_t n = p->n, *columns = p->a.columns;
    ptrdiff_t j = 0;
    for (c += row * n; j + 4 * LANES <= n; j += 4 * LANES) {
        Floats* to = (Floats*)(c + j);
        Floats first = all(0), second = all(0), third = all(0), fourth = all(0);
        for (ptrdiff_t k = start; k < end; k++) {
            const Floats *x = (const Floats*)(a + columns[k] + j), *y = (const Floats*)(b + k * n + j);
            first += x[0] * y[0], second += x[1] * y[1], third += x[2] * y[2], fourth += x[3] * y[3];
        }
        if (adds) first += to[0], second += to[1], third += to[2], fourth += to[3];
        to[0] = first, to[1] = second, to[2] = third, to[3] = fourth;
    }
    for (; j < n; j += LANES) {
        Floats sum = all(0);
        for (ptrdiff_t k = start; k < end; k++)
            sum += load(a + columns[k] + j, n - j) * load(b + k * n + j, n - j);
        if (adds) sum += load(c + j, n - j);
        store(c + j, sum, n - j);
    }
}

/* A part is one split of the sums if there are several, and otherwise some of the rows. */
INLINE void multiply_part_body(void* context, int part, int worker) {
    const Work* work = context;
    const Product p = work->product;
    const ptrdiff_t split = work->splits > 1 ? part : 0, cuts = work->parts / work->splits;
    const ptrdiff_t top = p.m * (part - split) / cuts, bottom = p.m * (part - split + 1) / cuts;
    const ptrdiff_t first = p.k * split / work->splits, end = p.k * (split + 1) / work->splits;
    float* c = split ? work->other + (split - 1) * p.m * p.n : p.c;
    for (ptrdiff_t start = first; start < end; start += TERMS_AT_ONCE)
        for (ptrdiff_t row = top; row < bottom; row++)
            add_products(&p, c, row, start, least(end, start + TERMS_AT_ONCE), start > first);
}
TASK(multiply_part)

static double work_of(const Product* p) { return (double)p->m * p->n * p->k; }

ptrdiff_t channels_scratch_bytes(const Product* p) {
    return split_count(p) > 1 ? split_count(p) * p->m * p->n * sizeof(float) : 1;
}

void multiply_channels(const Product* p, char* scratch) {
    Work work = {*p, split_count(p), split_count(p), (float*)scratch};
    if (work.splits == 1) work.parts = parts_for(p->m, work_of(p));
    run_parts(multiply_part, &work, work.parts);
    add_splits(p->c, work.other, p->m * p->n, work.splits);
}

INLINE void largest_of(const Product* p, ptrdiff_t row, ptrdiff_t j, ptrdiff_t lanes) {
    const float* a = p->a.data + p->a.rows[row] + j;
    Floats best = load(a + p->a.columns[0], lanes);
    for (ptrdiff_t k = 1; k < p->k; k++) {
        Floats x = load(a + p->a.columns[k], lanes);
        best = choose((x > best) | (x != x), x, best);
    }
    store(p->c + row * p->n + j, best, lanes);
}

INLINE void largest_part_body(void* context, int part, int worker) {
    const Work* work = context;
    const Product p = work->product;
    const ptrdiff_t end = p.m * (part + 1) / work->parts, whole = p.n / LANES * LANES;
    for (ptrdiff_t row = p.m * part / work->parts; row < end; row++) {
        for (ptrdiff_t j = 0; j < whole; j += LANES) largest_of(&p, row, j, LANES);
        if (whole < p.n) largest_of(&p, row, whole, p.n - whole);
    }
}
TASK(largest_part)

void find_largest(const Product* p) {
    Work work = {*p, parts_for(p->m, work_of(p))};
    run_parts(largest_part, &work, work.parts);
}

INLINE void share_of(const Product* p, float* totals, ptrdiff_t row, ptrdiff_t j, ptrdiff_t lanes) {
    const float* a = p->a.data + p->a.rows[row] + j;
    const Floats best = load(p->c + row * p->n + j, lanes);
    Ints ties = {0};
    for (ptrdiff_t k = 0; k < p->k; k++) {
        Floats x = load(a + p->a.columns[k], lanes);
        ties -= (x == best) | (x != x);
    }
    Floats share = load(p->b.data + row * p->n + j, lanes) / __builtin_convertvector(ties, Floats);
    for (ptrdiff_t k = 0; k < p->k; k++) {
        Floats x = load(a + p->a.columns[k], lanes);
        float* to = totals + p->a.rows[row] + j + p->a.columns[k];
        store(to, load(to, lanes) + choose((x == best) | (x != x), share, all(0)), lanes);
    }
}

INLINE void share_part_body(void* context, int part, int worker) {
    const Work* work = context;
    const Product p = work->product;
    float* totals = work->other;
    const ptrdiff_t rows = p.m / p.batch, whole = p.n / LANES * LANES;
    const ptrdiff_t end = p.batch * (part + 1) / work->parts * rows;
    for (ptrdiff_t row = p.batch * part / work->parts * rows; row < end; row++) {
        for (ptrdiff_t j = 0; j < whole; j += LANES) share_of(&p, totals, row, j, LANES);
        if (whole < p.n) share_of(&p, totals, row, whole, p.n - whole);
    }
}
TASK(share_part)

void share_out(const Product* p, float* totals) {
    Work work = {*p, parts_for(p->batch, work_of(p)), 1, totals};
    run_parts(share_part, &work, work.parts);
}

#endif
