# The kernels of `vectors/`, for the ops' NumPy forms. `reference/vectors.py` says what each does.

cdef char FLOAT_TO_FLOAT[2]
FLOAT_TO_FLOAT[0] = FLOAT_TO_FLOAT[1] = cnp.NPY_FLOAT
cdef void* NO_DATA[1]


def set_threads(int count):
    set_thread_count(count)


cdef cnp.ndarray pooled_floats(shape):
    cdef cnp.npy_intp count = math.prod(shape)
    cdef Memory memory = Memory.__new__(Memory)
    memory.size = max(1, count) * sizeof(float)
    memory.block = new_block(memory.size)
    cdef cnp.ndarray flat = cnp.PyArray_SimpleNewFromData(1, &count, cnp.NPY_FLOAT, memory.block)
    cnp.set_array_base(flat, memory)
    return flat.reshape(shape)


cdef float* floats_of(cnp.ndarray array) except NULL:
    if cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT or not cnp.PyArray_ISBEHAVED_RO(array):
        raise TypeError("This kernel takes aligned float32 arrays.")
    if not cnp.PyArray_SIZE(array):
        raise ValueError("This kernel takes arrays that are not empty.")
    return <float*>cnp.PyArray_DATA(array)


cdef int lay_over_floats(View* view, cnp.ndarray array) except -1:
    if array.ndim > MAX_RANK:
        raise ValueError("The array has too many axes.")
    view.data, view.ndim, view.itemsize = <char*>floats_of(array), array.ndim, sizeof(float)
    view.size, view.dims, view.strides = cnp.PyArray_SIZE(array), array.shape, array.strides
    view.is_contiguous, view.array, view.block = cnp.PyArray_IS_C_CONTIGUOUS(array), NULL, NULL
    return 0


cdef cnp.ndarray dense_floats(cnp.ndarray array):
    floats_of(array)
    if cnp.PyArray_IS_C_CONTIGUOUS(array):
        return array
    copy = pooled_floats((<object>array).shape)
    Vectors.copy(array, copy)
    return copy


@cython.final
cdef class Images:
    """Checks the arguments of a kernel of `windows.c`, and keeps them alive."""

    cdef Taps taps
    cdef list arrays

    def __cinit__(self, images, places):
        cdef Taps* t = &self.taps
        cdef cnp.ndarray table = np.ascontiguousarray(places, np.int32)
        self.arrays = [table]
        t.places, (t.positions, t.count) = <int32_t*>table.data, places.shape
        t.batch, t.channels = len(images), images.shape[images.ndim - 1]
        t.pixels = math.prod(images.shape[1 : images.ndim - 1])
        t.images = self.rows(images, t.batch * t.pixels)
        if table.max() >= t.pixels:
            raise ValueError("A tap lies outside the image.")

    cdef float* rows(self, array, ptrdiff_t count) except NULL:
        """Of channels."""
        if array.size != count * self.taps.channels:
            raise ValueError("The array does not fit the windows.")
        self.arrays.append(dense := dense_floats(array))
        return floats_of(dense)


cdef Slices slices_of(x, bint is_centred) except *:
    outer, count, groups, width = x.shape
    return Slices(outer, count, groups, width, is_centred)


cdef void list_offsets(ptrdiff_t* offsets, npy_intp* dims, npy_intp* strides, int ndim) noexcept:
    """Of each element, in C order, and in floats."""
    cdef npy_intp known = 1, at, turn, shift
    cdef int axis
    offsets[0] = 0
    for axis in range(ndim - 1, -1, -1):
        for turn in range(1, dims[axis]):
            shift = turn * (strides[axis] // <npy_intp>sizeof(float))
            for at in range(known):
                offsets[turn * known + at] = offsets[at] + shift
        known *= dims[axis]


cdef int run_product(Product* product) except -1:
    cdef Py_ssize_t size = product_scratch_bytes(product)
    cdef char* scratch = new_block(size)
    if <double>product.batch * product.m * product.n * product.k < MIN_PRODUCTS_WITHOUT_GIL:
        multiply_in_tiles(product, scratch)
    else:
        with nogil:
            multiply_in_tiles(product, scratch)
    free_block(scratch, size)
    return 0


@cython.final
cdef class Vectors:
    @staticmethod
    def ufunc(str name):
        cdef Function* function = float_functions
        while function.name != NULL and function.name.decode() != name:
            function += 1
        if function.name == NULL:
            raise KeyError(name)
        return cnp.PyUFunc_FromFuncAndData(
            <cnp.PyUFuncGenericFunction*>&function.loop, NO_DATA, FLOAT_TO_FLOAT, 1, 1, 1,
            cnp.PyUFunc_None, <char*>function.name, "", 0,
        )

    @staticmethod
    def empty(shape):
        return pooled_floats(shape)

    @staticmethod
    def copy(cnp.ndarray source not None, cnp.ndarray target not None):
        cdef View given, out
        if source.ndim and (<object>source).shape != (<object>target).shape:
            raise ValueError("The shapes differ.")
        lay_over_floats(&given, source)
        lay_over_floats(&out, target)
        copy_view(&given, &out)

    @staticmethod
    def multiply_windows(cnp.ndarray view not None, int leading, weights):
        if not 0 < leading < view.ndim:
            raise ValueError("The view lacks those axes.")
        shape, weights = (<object>view).shape, dense_floats(weights)
        cdef ptrdiff_t m = math.prod(shape[:leading]), k = math.prod(shape[leading:])
        cdef Matrix a = Matrix(floats_of(view), NULL, NULL, 0, 0)
        cdef ptrdiff_t n = weights.reshape(k, -1).shape[1]
        result = pooled_floats((*shape[:leading], n))
        cdef Matrix b = Matrix(floats_of(weights), NULL, NULL, n, 1)
        cdef Product product = Product(a, b, floats_of(result), m, n, k, 1, NULL, NULL)
        cdef ptrdiff_t* table = <ptrdiff_t*>new_block((m + k) * sizeof(ptrdiff_t))
        list_offsets(table, view.shape, view.strides, leading)
        list_offsets(table + m, view.shape + leading, view.strides + leading, view.ndim - leading)
        product.a.rows, product.a.columns = table, table + m
        try:
            run_product(&product)
        finally:
            free_block(<char*>table, (m + k) * sizeof(ptrdiff_t))
        return result

    @staticmethod
    def convolve_channels(images, places, weights):
        cdef Images given = Images(images, places)
        cdef Taps* t = &given.taps
        result = pooled_floats((t.batch, t.positions, t.channels))
        cdef float* factors = given.rows(weights, t.count)
        cdef float* out = floats_of(result)
        with nogil:
            convolve_channels(t, factors, out)
        return result

    @staticmethod
    def correlate_channels(images, places, gradient):
        cdef Images given = Images(images, places)
        cdef Taps* t = &given.taps
        result = pooled_floats((t.batch, t.count, t.channels))
        cdef float* factors = given.rows(gradient, t.batch * t.positions)
        cdef float* out = floats_of(result)
        with nogil:
            correlate_channels(t, factors, out)
        return result

    @staticmethod
    def blend(images, places, weights):
        cdef Images given = Images(images, places)
        cdef Taps* t = &given.taps
        weights = dense_floats(weights)
        if weights.shape != places.shape:
            raise ValueError("The weights do not fit the windows.")
        result = pooled_floats((t.batch, t.positions, t.channels))
        cdef float* factors = floats_of(weights)
        cdef float* out = floats_of(result)
        with nogil:
            blend_pixels(t, factors, out)
        return result

    @staticmethod
    def largest(images, places):
        cdef Images given = Images(images, places)
        cdef Taps* t = &given.taps
        result = pooled_floats((t.batch, t.positions, t.channels))
        cdef float* out = floats_of(result)
        with nogil:
            find_largest(t, out)
        return result

    @staticmethod
    def share_out(images, places, largest, shares):
        cdef Images given = Images(images, places)
        cdef Taps* t = &given.taps
        result = pooled_floats(images.shape)
        cdef float* best = given.rows(largest, t.batch * t.positions)
        cdef float* each = given.rows(shares, t.batch * t.positions)
        cdef float* out = floats_of(result)
        with nogil:
            share_out(t, best, each, out)
        return result

    @staticmethod
    def normalized(x, float epsilon, bint is_centred):
        x = dense_floats(x)
        cdef Slices slices = slices_of(x, is_centred)
        y, moments = pooled_floats(x.shape), pooled_floats((3, slices.outer * slices.groups))
        cdef float* data[3]
        data[0], data[1], data[2] = floats_of(x), floats_of(y), floats_of(moments)
        with nogil:
            normalize_slices(&slices, data[0], epsilon, data[1], data[2])
        return y, moments

    @staticmethod
    def projected(g, y, factors, bint is_centred):
        g, y, factors = dense_floats(g), dense_floats(y), dense_floats(factors)
        cdef Slices slices = slices_of(g, is_centred)
        if y.size != g.size or factors.size != slices.outer * slices.groups:
            raise ValueError("The arrays do not fit the slices.")
        result = pooled_floats(g.shape)
        cdef float* data[4]
        data[0], data[1], data[2] = floats_of(g), floats_of(y), floats_of(factors)
        data[3] = floats_of(result)
        with nogil:
            project_slices(&slices, data[0], data[1], data[2], data[3])
        return result

    @staticmethod
    def softmax(x, cnp.ndarray kept):
        x = dense_floats(x)
        cdef ptrdiff_t length = x.shape[x.ndim - 1], rows = x.size // length, kept_rows = 0
        cdef uint8_t* flags = NULL
        if kept is not None:
            if (<object>kept).shape != x.shape[x.ndim - kept.ndim :] or not kept.ndim:
                raise ValueError("The mask must have the shape of the last axes.")
            kept = np.ascontiguousarray(kept, bool)
            flags, kept_rows = <uint8_t*>kept.data, cnp.PyArray_SIZE(kept) // length
        p, sums = pooled_floats(x.shape), pooled_floats((rows, 2))
        cdef float* data[3]
        data[0], data[1], data[2] = floats_of(x), floats_of(p), floats_of(sums)
        with nogil:
            softmax_rows(data[0], flags, kept_rows, data[1], data[2], rows, length)
        return p, sums[:, 0], sums[:, 1]

    @staticmethod
    def matmul(cnp.ndarray x not None, cnp.ndarray y not None):
        cdef View views[3]
        left, right = (<object>x).shape, (<object>y).shape
        if min(x.ndim, y.ndim) < 2 or left[x.ndim - 1] != right[y.ndim - 2]:
            raise ValueError("These are not matrices that can be multiplied.")
        if (batch := left[: x.ndim - 2]) != right[: y.ndim - 2]:
            batch = np.broadcast_shapes(batch, right[: y.ndim - 2])
        result = pooled_floats((*batch, left[x.ndim - 2], right[y.ndim - 1]))
        lay_over_floats(views, x)
        lay_over_floats(views + 1, y)
        lay_over_floats(views + 2, result)
        return result if multiply_floats(views, views + 1, views + 2) else np.matmul(x, y, result)

    @staticmethod
    def fractions(uint32_t first_word, uint32_t second_word, shape):
        result = pooled_floats(shape)
        cdef float* out = floats_of(result)
        cdef ptrdiff_t count = cnp.PyArray_SIZE(result)
        with nogil:
            draw_fractions(first_word, second_word, out, count)
        return result


vectors = Vectors if HAS_VECTORS else None
