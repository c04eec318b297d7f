/* Kernels for large float32 arrays, where NumPy has no loop or only a slow one, and the threads that
 * share them. They need no GIL and allocate nothing. No result depends on the number of threads.
 *
 * They are written with the vector types of GCC and Clang. With another compiler, HAS_VECTORS
 * is false, none of them is called, and `run_parts` uses the calling thread alone.
 */
#ifndef AUTOTAPE_VECTORS_H
#define AUTOTAPE_VECTORS_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define HAS_VECTORS 1
#else
#define HAS_VECTORS 0
#endif

/* threads.c */

enum { MAX_PARTS = 64 };
/* No two parts that run at the same time have the same `worker`, which is below `thread_count`. */
typedef void (*Task)(void* context, int part, int worker);
int thread_count(void);
void set_thread_count(int count);
void run_parts(Task task, void* context, int parts);
/* Into how many parts to cut `items`, if all of them take as long as `work` simple float ops */
int parts_for(ptrdiff_t items, double work);

/* products.c */

/* Element (i, j) is at `data[rows[i] + columns[j]]`. Without tables, the strides say where. */
typedef struct {
    const float* data;
    const ptrdiff_t *rows, *columns;
    ptrdiff_t row_stride, column_stride;
} Matrix;

/* c = a @ b, of sizes (m, k) and (k, n), for each element of a batch. Only `a` may have tables. */
typedef struct {
    Matrix a, b;
    float* c; /* In C order */
    ptrdiff_t m, n, k, batch;
    const ptrdiff_t *a_offsets, *b_offsets; /* For each element of the batch; NULL if there is one */
} Product;

int beats_blas(const Product* product);
ptrdiff_t product_scratch_bytes(const Product* product);
void multiply_matrices(const Product* product, char* scratch);

/* windows.c */

/* Images of shape (batch, pixels, channels). The window at each of the `positions` has `count` taps,
 * and `places` has the pixel that each of those meets, or -1 for padding. All are in C order. */
typedef struct {
    const float* images;
    const int32_t* places;
    ptrdiff_t batch, pixels, channels, positions, count;
} Taps;

/* From weights of shape (count, channels), a result of shape (batch, positions, channels) */
void convolve_channels(const Taps* taps, const float* weights, float* out);
/* From the gradient of that result, each image's part of the weights': (batch, count, channels) */
void correlate_channels(const Taps* taps, const float* gradient, float* out);
/* Weighted sums of pixels, with weights of shape (positions, count) that all channels share */
void blend_pixels(const Taps* taps, const float* weights, float* out);
void find_largest(const Taps* taps, float* out);
/* Splits each window's share among its largest pixels. The result has the images' shape. */
void share_out(const Taps* taps, const float* largest, const float* shares, float* out);

/* norms.c */

/* An array of shape (outer, count, groups, width), in C order. Each of its `outer * groups` slices
 * is `count` runs of `width` elements. Without `is_centred`, 0 stands for a slice's mean. */
typedef struct {
    ptrdiff_t outer, count, groups, width;
    int is_centred;
} Slices;

/* `moments` gets three rows, with an element for each slice: 1 / sqrt(variance + epsilon), which
 * scaled its deviations; its mean; and its variance. */
void normalize_slices(const Slices* slices, const float* x, float epsilon, float* y, float* moments);
/* (g - mean(g) - y * mean(g * y)) * factor, with a factor for each slice */
void project_slices(const Slices* slices, const float* g, const float* y, const float* factors,
                    float* out);

/* functions.c */

typedef void (*InnerLoop)(char** data, const ptrdiff_t* size, const ptrdiff_t* steps, void* unused);
typedef struct {
    const char* name;
    InnerLoop loop;
} Function;

extern Function float_functions[]; /* Of one operand. It ends with a NULL name. */
/* The softmax of the elements of each row that are `kept`, and 0 for the others. The `kept_rows`
 * rows of that mask repeat, and NULL keeps all. `sums` gets two numbers for each row: its largest
 * element, or 0 if that is -inf, and the sum of the exponentials of the differences from that. */
void softmax_rows(const float* x, const uint8_t* kept, ptrdiff_t kept_rows, float* p, float* sums,
                  ptrdiff_t rows, ptrdiff_t length);
/* JAX's uniform draws from [0, 1) for this key */
void draw_fractions(uint32_t first_word, uint32_t second_word, float* out, ptrdiff_t count);

#if !HAS_VECTORS
#define float_functions ((Function*)NULL)
#define beats_blas(...) 0
#define product_scratch_bytes(...) 0
#define multiply_matrices(...)
#define convolve_channels(...)
#define correlate_channels(...)
#define find_largest(...)
#define share_out(...)
#define blend_pixels(...)
#define normalize_slices(...)
#define project_slices(...)
#define softmax_rows(...)
#define draw_fractions(...)
#endif

/* What `checksum` in ../sources.py gave when this was built */
unsigned long source_checksum(void);

#endif
