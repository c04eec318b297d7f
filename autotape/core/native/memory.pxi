# Blocks of memory for values.
#
# The system hands large blocks back to the kernel when they are freed, and faulting their pages in
# again takes as long as most ops on them. So freed blocks wait in a pool, by size class.
#
# What a tape saves cannot come from the pool, since it is not freed until the end. Huge pages make
# such memory several times as quick to fault in, so middling blocks are cut from *slabs* of those.

cdef enum:
    ALIGNMENT = 64
    MIN_ALIGNED_BYTES = 1024
    MAX_POOLED_BLOCK = 1 << 25
    MAX_POOLED_BYTES = 1 << 26
    SIZE_CLASSES = 96
    HUGE_PAGE = 1 << 21
    MIN_SLAB_BLOCK = 1 << 12
    MAX_SLAB_BLOCK = 1 << 22
    TRACEMALLOC_DOMAIN = 389047  # NumPy's. It is told of a slab's blocks, not of the slab.

cdef struct Slab:
    Slab* previous  # Among those of its class that have room
    Slab* next
    char* freed  # As in the pool
    char* unused
    char* end
    int live, size_class

cdef Slab* slabs_with_room[SIZE_CLASSES]
cdef int slab_counts[SIZE_CLASSES]

cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    static void ask_for_huge_pages(void* start, Py_ssize_t size) {
        uintptr_t excess = (uintptr_t)start % 4096;
        if (size >= 1 << 21) madvise((char*)start - excess, size + excess, MADV_HUGEPAGE);
    }
    #else
    #define ask_for_huge_pages(start, size)
    #endif
    """
    void ask_for_huge_pages(void* start, Py_ssize_t size)
    int PyTraceMalloc_Track(unsigned int, uintptr_t, size_t)
    int PyTraceMalloc_Untrack(unsigned int, uintptr_t)

cdef char* pool[SIZE_CLASSES]  # Each block begins with a pointer to the next of its class.
cdef Py_ssize_t class_bytes[SIZE_CLASSES]
cdef Py_ssize_t pooled_bytes = 0
cdef int next_evicted = 0


cdef inline int size_class(Py_ssize_t size) noexcept:
    """Multiples of 32 up to 256, and then four classes for each power of two."""
    cdef int shift = 6, number
    if size <= 256:
        number = (size - 1) >> 5
        class_bytes[number] = (number + 1) << 5
        return number
    while (size - 1) >> shift >= 8:
        shift += 1
    number = 4 * (shift - 5) + ((size - 1) >> shift)
    class_bytes[number] = (((size - 1) >> shift) + 1) << shift
    return number


cdef inline char* new_block(Py_ssize_t size) except NULL:
    global pooled_bytes
    if size > MAX_POOLED_BLOCK:
        return from_system(size)
    cdef int number = size_class(size), larger
    cdef char* block = pool[number]
    if block == NULL:
        if (larger := larger_pooled_class(number)) < 0:
            return from_system(class_bytes[number])
        number, block = larger, pool[larger]
    pool[number] = (<char**>block)[0]
    pooled_bytes -= class_bytes[number]
    return block


cdef inline bint is_from_slab(Py_ssize_t size) noexcept:
    return MIN_SLAB_BLOCK <= size <= MAX_SLAB_BLOCK


cdef int larger_pooled_class(int number) noexcept:
    """One of up to twice the size, or -1. Without this, each of many shapes keeps its own blocks."""
    cdef int larger
    for larger in range(number + 1, number + 5 if is_from_slab(class_bytes[number]) else 0):
        if pool[larger] != NULL and is_from_slab(class_bytes[larger]):
            return larger
    return -1


cdef inline void free_block(char* block, Py_ssize_t size) noexcept:
    global pooled_bytes
    if size > MAX_POOLED_BLOCK:
        to_system(block, size)
        return
    cdef int number = size_class(size)
    if is_from_slab(class_bytes[number]):
        number = (<Slab**>block - 1)[0].size_class
    if pooled_bytes + class_bytes[number] > MAX_POOLED_BYTES:
        to_system(block, class_bytes[number])
        return
    (<char**>block)[0] = pool[number]
    pool[number] = block
    pooled_bytes += class_bytes[number]


cdef char* from_system(Py_ssize_t size) except NULL:
    if 2 * pooled_bytes > MAX_POOLED_BYTES:
        evict(size)
    if is_from_slab(size):
        return from_slab(size)
    cdef char* start = <char*>allocate(size + ALIGNMENT * (size >= MIN_ALIGNED_BYTES))
    if size < MIN_ALIGNED_BYTES:
        return start
    cdef char* block = start + ALIGNMENT - <uintptr_t>start % ALIGNMENT
    (<char**>block - 1)[0] = start
    return block


cdef inline void to_system(char* block, Py_ssize_t size) noexcept:
    if is_from_slab(size):
        to_slab(block, size)
    else:
        PyMem_RawFree(block if size < MIN_ALIGNED_BYTES else (<char**>block - 1)[0])


cdef void* allocate(Py_ssize_t size) except NULL:
    cdef void* memory = PyMem_RawMalloc(size + 1)
    if memory == NULL:
        raise MemoryError(f"Unable to allocate {size} bytes.")
    ask_for_huge_pages(memory, size)
    return memory


cdef void* allocate_zeros(Py_ssize_t size) except NULL:
    return memset(allocate(size), 0, size)


cdef char* from_slab(Py_ssize_t size) except NULL:
    """Each block follows a pointer to its slab."""
    cdef int number = size_class(size)
    if slabs_with_room[number] == NULL:
        add_slab(number, size)
    cdef Slab* slab = slabs_with_room[number]
    cdef char* block = slab.freed
    if block != NULL:
        slab.freed = (<char**>block)[0]
    else:
        block = slab.unused + ALIGNMENT
        slab.unused = block + size
        (<Slab**>block - 1)[0] = slab
    slab.live += 1
    PyTraceMalloc_Track(TRACEMALLOC_DOMAIN, <uintptr_t>block, size)
    if not has_room(slab, size):
        unlink_slab(slab, number)
    return block


cdef inline bint has_room(Slab* slab, Py_ssize_t size) noexcept:
    return slab.freed != NULL or slab.end - slab.unused >= size + ALIGNMENT


cdef int add_slab(int number, Py_ssize_t size) except -1:
    """A class's first slab is small, so that a program with few such blocks wastes no huge page."""
    cdef Py_ssize_t alignment = HUGE_PAGE if slab_counts[number] else ALIGNMENT
    cdef Py_ssize_t blocks = 8 if slab_counts[number] else 1 + HUGE_PAGE // 2 // size
    cdef Py_ssize_t room = blocks * (size + ALIGNMENT)
    room += -room & (alignment - 1)
    cdef Slab* slab = <Slab*>malloc(sizeof(Slab) + alignment + room)
    if slab == NULL:
        raise MemoryError(f"Unable to allocate {size} bytes.")
    slab.unused = <char*>(slab + 1) + (-<uintptr_t>(slab + 1) & (alignment - 1))
    slab.end, slab.freed, slab.live = slab.unused + room, NULL, 0
    slab.size_class = number
    ask_for_huge_pages(slab.unused, room)
    slab_counts[number] += 1
    link_slab(slab, number)
    return 0


cdef void to_slab(char* block, Py_ssize_t size) noexcept:
    cdef int number = size_class(size)
    cdef Slab* slab = (<Slab**>block - 1)[0]
    if not has_room(slab, size):
        link_slab(slab, number)
    (<char**>block)[0], slab.freed = slab.freed, block
    slab.live -= 1
    PyTraceMalloc_Untrack(TRACEMALLOC_DOMAIN, <uintptr_t>block)
    if slab.live == 0:
        unlink_slab(slab, number)
        slab_counts[number] -= 1
        free(slab)


cdef inline void link_slab(Slab* slab, int number) noexcept:
    slab.previous, slab.next = NULL, slabs_with_room[number]
    if slab.next != NULL:
        slab.next.previous = slab
    slabs_with_room[number] = slab


cdef inline void unlink_slab(Slab* slab, int number) noexcept:
    if slab.next != NULL:
        slab.next.previous = slab.previous
    if slab.previous != NULL:
        slab.previous.next = slab.next
    else:
        slabs_with_room[number] = slab.next


cdef void evict(Py_ssize_t size) noexcept:
    """A full pool that lacks the size asked for holds sizes that the program has left behind."""
    global next_evicted, pooled_bytes
    cdef char* block
    while size > 0 and pooled_bytes:
        next_evicted = (next_evicted + 1) % SIZE_CLASSES
        block = pool[next_evicted]
        if block != NULL:
            pool[next_evicted] = (<char**>block)[0]
            pooled_bytes -= class_bytes[next_evicted]
            size -= class_bytes[next_evicted]
            to_system(block, class_bytes[next_evicted])
