/* Matrix products, in tiles of 6 rows whose sums stay in registers.
 *
 * BLAS cannot read the windows of a convolution in place, is slow on narrow matrices, and has
 * threads of its own that would compete with ours. Only the right factor is copied, in blocks that
 * stay in the second-level cache, as *panels* that are one tile wide.
 */
#include "vectors.h"
#if HAS_VECTORS
#include "lanes.h"

enum { ROWS = 6, MAX_WIDTH = 32, DEPTH = 288, BLOCK_COLUMNS = 192, MAX_BLOCK_ROWS = 1536 };
enum { SCRATCH_FLOATS = DEPTH * (BLOCK_COLUMNS + 8) }; /* Of one worker: panels, and then a tile */

/* c[i, j] = the sum over k of rows[i][columns[k]] * b[k, j], plus c[i, j] itself if it `adds` */
typedef void (*Tile)(const float* const* rows, const ptrdiff_t* columns, ptrdiff_t depth,
                     const float* b, ptrdiff_t b_stride, float* c, ptrdiff_t c_stride, int adds);

#define EACH_ROW(step) step(0) step(1) step(2) step(3) step(4) step(5)
#define START_ROW(i) const float* a##i = rows[i]; Vector left##i = {0}, right##i = {0};
#define ADD_TO_ROW(i)                           \
    left##i += a##i[column] * first;            \
    if (is_wide) right##i += a##i[column] * second;
#define END_ROW(i)                            \
    to = (Vector*)(c + i * c_stride);         \
    if (adds) left##i += to[0];               \
    if (adds && is_wide) right##i += to[1];   \
    to[0] = left##i;                          \
    if (is_wide) to[1] = right##i;
#define DEFINE_TILE(name, target, lanes, wide)                                                    \
    target static void name(const float* const* rows, const ptrdiff_t* columns, ptrdiff_t depth,  \
                            const float* b, ptrdiff_t b_stride, float* c, ptrdiff_t c_stride,     \
                            int adds) {                                                           \
        typedef float Vector __attribute__((vector_size(4 * lanes), aligned(4), may_alias));      \
        const int is_wide = wide;                                                                 \
        Vector* to;                                                                               \
        EACH_ROW(START_ROW)                                                                       \
        _Pragma("GCC unroll 2")                                                                   \
        for (ptrdiff_t k = 0; k < depth; k++, b += b_stride) {                                    \
            const ptrdiff_t column = columns[k];                                                  \
            const Vector first = *(const Vector*)b, second = ((const Vector*)b)[is_wide];         \
            EACH_ROW(ADD_TO_ROW)                                                                  \
        }                                                                                         \
        EACH_ROW(END_ROW)                                                                         \
    }

DEFINE_TILE(narrow_tile, , 4, 0)
DEFINE_TILE(wide_tile, , 4, 1)
DEFINE_TILE(narrow_tile_for_avx2, FOR_AVX2, 8, 0)
DEFINE_TILE(wide_tile_for_avx2, FOR_AVX2, 8, 1)
DEFINE_TILE(narrow_tile_for_avx512, FOR_AVX512, 16, 0)
DEFINE_TILE(wide_tile_for_avx512, FOR_AVX512, 16, 1)

typedef struct {
    Product product;
    Tile narrow, wide;
    ptrdiff_t width; /* Of a wide tile */
    ptrdiff_t splits, row_blocks, column_blocks, block_rows, block_columns;
    int parts;
    float *scratch, *later_splits;
} Work;

/* A sum of many terms with few results is cut into this many sums, whatever the number of threads. */
INLINE ptrdiff_t split_count(const Product* p) {
    return p->batch * p->m * p->n <= 1 << 15 && p->k >= 1024 ? least(8, p->k / 1024 * 2) : 1;
}

/* Adds the later splits' results, which lie one after another, to the first's. */
INLINE void add_splits(float* first, const float* later, ptrdiff_t size, ptrdiff_t splits) {
    for (; splits > 1; splits--, later += size)
        for (ptrdiff_t at = 0; at < size; at++) first[at] += later[at];
}

INLINE void pack_panel(float* panel, const float* b, const Matrix* layout, ptrdiff_t depth,
                       ptrdiff_t columns, ptrdiff_t width) {
    const ptrdiff_t down = layout->row_stride, across = layout->column_stride;
    if (columns < width) memset(panel, 0, depth * width * sizeof(float));
    ptrdiff_t done = across == 1 ? columns / LANES * LANES : 0;
    for (ptrdiff_t k = 0; k < depth; k++)
        for (ptrdiff_t j = 0; j < done; j += LANES)
            *(Floats*)(panel + k * width + j) = *(const Floats*)(b + k * down + j);
    for (; done + 4 <= columns; done += 4) {
        typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
        const float* from = b + done * across;
        for (ptrdiff_t k = 0; k < depth; k++, from += down)
            *(Four*)(panel + k * width + done) =
                (Four){from[0], from[across], from[2 * across], from[3 * across]};
    }
    for (; done < columns; done++)
        for (ptrdiff_t k = 0; k < depth; k++) panel[k * width + done] = b[k * down + done * across];
}

/* For a tile at the edge of the result, of which only a part is kept */
INLINE void keep_part(float* c, ptrdiff_t stride, const float* tile, ptrdiff_t rows,
                      ptrdiff_t columns, int adds) {
    for (ptrdiff_t i = 0; i < rows; i++, c += stride, tile += MAX_WIDTH)
        for (ptrdiff_t j = 0; j < columns; j += LANES) {
            Floats sums = *(const Floats*)(tile + j);
            if (adds) sums += load(c + j, columns - j);
            store(c + j, sums, columns - j);
        }
}

/* Rows `top` to `bottom` of some columns of the result, from `depth` terms that begin at `start`.
 * `b` and `c` point to the first of those columns. */
INLINE void multiply_block(const Work* work, const float* a, const float* b, float* c, ptrdiff_t top,
                           ptrdiff_t bottom, ptrdiff_t columns, ptrdiff_t start, ptrdiff_t depth,
                           int adds, float* panels) {
    const Product* p = &work->product;
    const ptrdiff_t width = work->width, b_stride = p->b.row_stride;
    ptrdiff_t offsets[DEPTH], packed_offsets[DEPTH];
    for (ptrdiff_t k = 0; k < depth; k++) {
        offsets[k] = p->a.columns ? p->a.columns[start + k] : (start + k) * p->a.column_stride;
        packed_offsets[k] = k * ROWS;
    }
    /* A copy pays only if it is read often, in place of memory that is spread out. */
    const int reads_b_in_place = p->b.column_stride == 1 && columns % (width / 2) == 0 &&
                                 (bottom - top <= 4 * ROWS || b_stride <= 4 * width);
    const int packs_a = !p->a.columns && p->a.row_stride == 1 && p->a.column_stride > 32 &&
                        columns > 2 * width;
    b += start * b_stride;
    for (ptrdiff_t j = 0; j < columns && !reads_b_in_place; j += width)
        pack_panel(panels + j * depth, b + j * p->b.column_stride, &p->b, depth,
                   least(width, columns - j), width);
    for (ptrdiff_t i = top; i < bottom; i += ROWS) {
        const ptrdiff_t height = least(ROWS, bottom - i), *places = offsets;
        const float* rows[ROWS];
        for (int row = 0; row < ROWS; row++) {
            ptrdiff_t at = i + least(row, height - 1);
            rows[row] = a + (p->a.rows ? p->a.rows[at] : at * p->a.row_stride);
        }
        if (packs_a && height == ROWS) {
            float* packed = panels + DEPTH * BLOCK_COLUMNS;
            for (ptrdiff_t k = 0; k < depth; k++)
                memcpy(packed + k * ROWS, rows[0] + offsets[k], ROWS * sizeof(float));
            for (int row = 0; row < ROWS; row++) rows[row] = packed + row;
            places = packed_offsets;
        }
        for (ptrdiff_t j = 0; j < columns; j += width) {
            const ptrdiff_t across = least(width, columns - j);
            const Tile tile = across > width / 2 ? work->wide : work->narrow;
            const float* panel = reads_b_in_place ? b + j : panels + j * depth;
            const ptrdiff_t stride = reads_b_in_place ? b_stride : width;
            float* to = c + i * p->n + j;
            if (height == ROWS && (across == width || across == width / 2)) {
                tile(rows, places, depth, panel, stride, to, p->n, adds);
            } else {
                float whole[ROWS * MAX_WIDTH];
                tile(rows, places, depth, panel, stride, whole, MAX_WIDTH, 0);
                keep_part(to, p->n, whole, height, across, adds);
            }
        }
    }
}

INLINE void multiply_part_body(void* context, int part, int worker) {
    const Work* work = context;
    const Product* p = &work->product;
    const ptrdiff_t blocks = p->batch * work->splits * work->row_blocks * work->column_blocks;
    for (ptrdiff_t at = blocks * part / work->parts; at < blocks * (part + 1) / work->parts; at++) {
        const ptrdiff_t left = at % work->column_blocks * work->block_columns;
        const ptrdiff_t rest = at / work->column_blocks;
        const ptrdiff_t top = rest % work->row_blocks * work->block_rows;
        const ptrdiff_t split = rest / work->row_blocks % work->splits;
        const ptrdiff_t element = rest / work->row_blocks / work->splits;
        const float* a = p->a.data + (p->a_offsets ? p->a_offsets[element] : 0);
        const float* b = p->b.data + (p->b_offsets ? p->b_offsets[element] : 0);
        float* c = split ? work->later_splits + (split - 1) * p->batch * p->m * p->n : p->c;
        const ptrdiff_t first = p->k * split / work->splits, end = p->k * (split + 1) / work->splits;
        const ptrdiff_t depth = divided_up(end - first, divided_up(end - first, DEPTH));
        for (ptrdiff_t start = first; start < end; start += depth)
            multiply_block(work, a, b + left * p->b.column_stride, c + element * p->m * p->n + left,
                           top, least(p->m, top + work->block_rows),
                           least(work->block_columns, p->n - left), start, least(depth, end - start),
                           start > first, work->scratch + worker * SCRATCH_FLOATS);
    }
}
TASK(multiply_part)

int beats_blas(const Product* p) {
    /* With few rows, copying the right factor would take longer than multiplying by it. */
    const ptrdiff_t fewest_rows = p->b.column_stride == 1 ? ROWS : 4 * ROWS;
    return HAS_AVX2 && p->m >= fewest_rows && p->n >= LANES &&
           (double)p->batch * p->m * p->n * p->k >= 1 << 15;
}

ptrdiff_t product_scratch_bytes(const Product* p) {
    ptrdiff_t of_splits = (split_count(p) - 1) * p->batch * p->m * p->n;
    return (thread_count() * SCRATCH_FLOATS + of_splits) * sizeof(float);
}

void multiply_matrices(const Product* p, char* scratch) {
    Work work = {*p, narrow_tile, wide_tile, 8, split_count(p)};
    if (HAS_AVX512)
        work.narrow = narrow_tile_for_avx512, work.wide = wide_tile_for_avx512, work.width = 32;
    else if (HAS_AVX2)
        work.narrow = narrow_tile_for_avx2, work.wide = wide_tile_for_avx2, work.width = 16;
    work.scratch = (float*)scratch;
    work.later_splits = work.scratch + thread_count() * SCRATCH_FLOATS;

    const ptrdiff_t panels = divided_up(p->n, work.width), tiles = divided_up(p->m, ROWS);
    work.block_columns = divided_up(panels, divided_up(p->n, BLOCK_COLUMNS)) * work.width;
    work.column_blocks = divided_up(p->n, work.block_columns);
    const ptrdiff_t others = p->batch * work.splits * work.column_blocks;
    const double work_in_ops = (double)p->batch * p->m * p->n * p->k / 16;
    work.parts = parts_for(others * divided_up(tiles, 4), work_in_ops);
    /* Each block of rows copies the panels again, so there are as few as share the work evenly. */
    const int threads = least(work.parts, thread_count());
    ptrdiff_t row_blocks = divided_up(p->m, MAX_BLOCK_ROWS);
    while (others * row_blocks % threads && others * row_blocks < 8 * threads) row_blocks++;
    work.block_rows = divided_up(tiles, row_blocks) * ROWS;
    work.row_blocks = divided_up(p->m, work.block_rows);
    if (work.parts > 1) work.parts = least(others * work.row_blocks, least(8 * threads, MAX_PARTS));
    run_parts(multiply_part, &work, work.parts);
    add_splits(p->c, work.later_splits, p->batch * p->m * p->n, work.splits);
}

#endif
