/* Threads that help the calling one with the parts of a task.
 *
 * The caller starts on the parts at once, and waits only for those that a helper has begun. So a
 * helper that is asleep, or has no free processor, costs little.
 */
#include "vectors.h"

/* Handing a part over takes about as long as a few thousand simple ops on cached floats. */
enum { MIN_WORK_OF_A_PART = 1 << 14, PARTS_PER_THREAD = 2 };

static int threads = 1;

int thread_count(void) { return threads; }
unsigned long source_checksum(void) { return SOURCE_CHECKSUM; }

int parts_for(ptrdiff_t items, double work) {
    double parts = threads == 1 ? 1 : threads * PARTS_PER_THREAD;
    if (parts > work / MIN_WORK_OF_A_PART) parts = work / MIN_WORK_OF_A_PART;
    if (parts > items) parts = (double)items;
    int whole = (int)parts;
    return whole > threads ? whole - whole % threads : whole > 1 ? whole : 1;
}

static void run_alone(Task task, void* context, int parts) {
    for (int part = 0; part < parts; part++) task(context, part, 0);
}

#if !HAS_VECTORS

void set_thread_count(int count) {}
void run_parts(Task task, void* context, int parts) { run_alone(task, context, parts); }

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Waking a thread takes longer than most kernels, so a helper looks for more work for this long. */
static const double SECONDS_AWAKE = 1e-3;

static struct {
    Task task;
    void* context;
    atomic_int parts, unfinished, sleepers, is_taken;
    _Atomic uint64_t unclaimed; /* A bit for each part */
    int helpers;
    pthread_mutex_t lock;
    pthread_cond_t woken;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};

void set_thread_count(int count) {
    int most = MAX_PARTS / PARTS_PER_THREAD;
    threads = count < 1 ? 1 : count > most ? most : count;
}

/* Each worker begins with its own share, so that from op to op it finds that in its cache. */
static void work(int worker) {
    uint64_t left;
    while ((left = pool.unclaimed) && worker < threads) {
        int first = pool.parts * worker / threads;
        int part = left >> first ? first + __builtin_ctzll(left >> first) : 63 - __builtin_clzll(left);
        uint64_t bit = (uint64_t)1 << part;
        if (atomic_fetch_and(&pool.unclaimed, ~bit) & bit) {
            pool.task(pool.context, part, worker);
            pool.unfinished--;
        }
    }
}

/* One turn of a wait. Now and then it lets any other thread have the processor. */
static int pause_briefly(unsigned turn) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return turn % 256 == 0 && sched_yield() == 0;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static void wait_for_work(void) {
    double end = seconds() + SECONDS_AWAKE;
    for (unsigned turn = 1; !pool.unclaimed; turn++) {
        if (pause_briefly(turn) && seconds() > end) {
            pthread_mutex_lock(&pool.lock);
            pool.sleepers++;
            if (!pool.unclaimed) pthread_cond_wait(&pool.woken, &pool.lock);
            pool.sleepers--;
            pthread_mutex_unlock(&pool.lock);
            return;
        }
    }
}

static void* help(void* worker) {
    for (;;) {
        wait_for_work();
        work((int)(intptr_t)worker);
    }
    return NULL;
}

/* A forked process has only the thread that forked. */
static void start_afresh(void) {
    pool.helpers = pool.unfinished = pool.sleepers = pool.is_taken = 0;
    pool.unclaimed = 0;
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.woken, NULL);
}

static void start_helpers(void) {
    static int has_begun = 0;
    if (!has_begun++) pthread_atfork(NULL, NULL, start_afresh);
    sigset_t every, usual; /* Signals are for Python's threads. */
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &usual);
    while (pool.helpers < threads - 1) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, help, (void*)(intptr_t)++pool.helpers) == 0)
            pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

void run_parts(Task task, void* context, int parts) {
    if (parts < 2 || threads < 2 || atomic_exchange(&pool.is_taken, 1)) {
        run_alone(task, context, parts);
        return;
    }
    if (pool.helpers < threads - 1) start_helpers();
    pool.task = task;
    pool.context = context;
    pool.parts = pool.unfinished = parts;
    pool.unclaimed = ~(uint64_t)0 >> (64 - parts);
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_mutex_unlock(&pool.lock);
        pthread_cond_broadcast(&pool.woken);
    }
    work(0);
    for (unsigned turn = 1; pool.unfinished; turn++) pause_briefly(turn);
    pool.is_taken = 0;
}

#endif
