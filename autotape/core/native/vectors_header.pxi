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
    ptrdiff_t channels_scratch_bytes(Product* product)
    void multiply_channels(Product* product, char* scratch)
    void find_largest(Product* product)
    void share_out(Product* product, float* totals)

    ctypedef struct Function:
        const char* name
        void* loop

    Function* float_functions
    void normalize_rows(
        float* x, float* y, float* inverses, ptrdiff_t rows, ptrdiff_t length, float epsilon,
        bint is_centred,
    )
    void softmax_rows(
        float* x, uint8_t* kept, ptrdiff_t kept_rows, float* p, float* sums, ptrdiff_t rows,
        ptrdiff_t length,
    )
    void draw_fractions(uint32_t first_word, uint32_t second_word, float* out, ptrdiff_t count)
