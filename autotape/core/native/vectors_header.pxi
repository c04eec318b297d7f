# What `vectors/vectors.h` declares, and documents.

cdef extern from "vectors.h" nogil:
    enum:
        HAS_VECTORS
    unsigned long source_checksum()

    ctypedef void (*Task)(void* context, int part, int worker) noexcept
    int thread_count()
    void set_thread_count(int count)
    void run_parts(Task task, void* context, int parts)
    int parts_for(ptrdiff_t items, double work)

    ctypedef struct Matrix:
        const float* data
        const ptrdiff_t* rows
        const ptrdiff_t* columns
        ptrdiff_t row_stride, column_stride

    ctypedef struct Product:
        Matrix a, b
        float* c
        ptrdiff_t m, n, k, batch
        const ptrdiff_t* a_offsets
        const ptrdiff_t* b_offsets

    bint beats_blas(Product* product)
    ptrdiff_t product_scratch_bytes(Product* product)
    void multiply_in_tiles "multiply_matrices"(Product* product, char* scratch)

    ctypedef struct Taps:
        const float* images
        const int32_t* places
        ptrdiff_t batch, pixels, channels, positions, count

    void convolve_channels(Taps* taps, float* weights, float* out)
    void correlate_channels(Taps* taps, float* gradient, float* out)
    void blend_pixels(Taps* taps, float* weights, float* out)
    void find_largest(Taps* taps, float* out)
    void share_out(Taps* taps, float* largest, float* shares, float* out)

    ctypedef struct Slices:
        ptrdiff_t outer, count, groups, width
        bint is_centred

    void normalize_slices(Slices* slices, float* x, float epsilon, float* y, float* moments)
    void project_slices(Slices* slices, float* g, float* y, float* factors, float* out)

    ctypedef struct Function:
        const char* name
        void* loop

    Function* float_functions
    void softmax_rows(
        float* x, uint8_t* kept, ptrdiff_t kept_rows, float* p, float* sums, ptrdiff_t rows,
        ptrdiff_t length,
    )
    void draw_fractions(uint32_t first_word, uint32_t second_word, float* out, ptrdiff_t count)
