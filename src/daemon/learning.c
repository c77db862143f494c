#include "daemon/learning.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/size.h"
#include "fs/io/boot_detector.h"
#include "fs/io/recorder.h"
#include "store/stable.h"

#include <malloc.h>

#define AN_HOUR (INT64_C(3600) * G_USEC_PER_SEC)

enum {
    TICK_US = 100000,

    /* An image is learnt again when a boot misses more than this share of its size. */
    TOLERATED_PERCENT = 5,

    /* Under layers=fuse, this many starts are then recorded, to meet the command that missed. */
    RETRIES = 4,

    /* Between two saves of container images, the thread pauses this many times as long. */
    PAUSE_FACTOR = 4,
};

/* A container image that has been started on FUSE. */
typedef struct {
    GArray *layers;         /* ids */
    int64_t until;          /* the end of the start that is being watched, or 0 */
    YoloRecorder *recorder; /* if that start is being recorded */
    uint64_t missed_before; /* by its layers, if it is not */
    unsigned retries;       /* starts yet to be recorded */
    int64_t outdated_at;
} Container;

struct YoloLearning {
    YoloWorker *worker;
    GHashTable
        *saved_at; /* a file's path to the int64_t time of its last image; the thread's own */
    int64_t paused_until;

    pthread_mutex_t lock;   /* guards what follows */
    GHashTable *containers; /* by the path of the top layer */
    GHashTable *starts;     /* likewise, the YoloTrace of starts that are yet to be saved */
    unsigned saving;
};

static void
container_free(void *data)
{
    Container *container = data;

    g_array_unref(container->layers);
    g_free(container);
}

static uint64_t
bytes_of(const YoloTrace *trace)
{
    return (uint64_t)yolo_trace_block_count(trace) * YOLO_BLOCK_SIZE;
}

static bool
is_tolerable(uint64_t missed, uint64_t bytes)
{
    return missed <= bytes * TOLERATED_PERCENT / 100;
}

static void
save(YoloLearning *learning, const char *path, YoloTrace *trace, uint32_t max_blocks)
{
    YoloWorker *worker = learning->worker;
    g_autofree char *name = yolo_cache_learnt_name(worker->cache, path);
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(YoloTrace) cut = yolo_trace_head(trace, max_blocks);
    g_autoptr(GError) error = NULL;
    YoloSaved saved;

    if (!yolo_cache_has_room_to_learn(worker->cache)) {
        g_warning("cannot learn %s: other boot images fill the store; raise store_max", path);
        return;
    }
    if (!yolo_cache_save(worker->cache, name, cut, false, &saved, notes, &error)) {
        g_warning("cannot learn %s: %s", path, error->message);
        return;
    }

    g_autofree char *size = yolo_size_format(saved.bytes);
    bool whole = yolo_trace_block_count(cut) < max_blocks;
    g_message("learnt %s of %s%s, as boot image %s", size, path,
              whole ? "" : ", which is all that learn_max allows", name);
    for (guint i = 0; i < notes->len; i++)
        g_message("%s", (const char *)notes->pdata[i]);
    malloc_trim(0);
}

/* What has been learnt of the path, unless much of that differs from the source by now. */
static YoloTrace *
earlier_trace(YoloCache *cache, const char *path)
{
    g_autofree char *name = yolo_cache_learnt_name(cache, path);
    g_autoptr(GArray) images = yolo_cache_status(cache);

    for (guint i = 0; i < images->len; i++) {
        const YoloImageStatus *image = &g_array_index(images, YoloImageStatus, i);

        if (g_str_equal(image->name, name) && image->compared &&
            !is_tolerable(image->bytes - image->bound_bytes, image->bytes))
            return yolo_trace_new();
    }

    YoloTrace *trace = yolo_cache_trace(cache, name, NULL);
    return trace ? trace : yolo_trace_new();
}

static bool
is_stable(const YoloWorker *worker, const char *path)
{
    YoloFingerprint fingerprint;
    g_auto(YoloFd) fd = yolo_stable_open(worker->state->fs.source_fd, path, &fingerprint, NULL);

    return fd >= 0 && yolo_stable_await(fd, &fingerprint, NULL);
}

static void
consider_boot(YoloLearning *learning, const YoloBoot *boot)
{
    YoloCache *cache = learning->worker->cache;
    const int64_t *saved_at = g_hash_table_lookup(learning->saved_at, boot->path);

    /* Buffered guests that boot together share the page cache, so each has a part of the trace. */
    bool has_a_part = !boot->direct && saved_at && *saved_at > boot->opened_at;
    if (!has_a_part && is_tolerable(boot->miss_bytes, yolo_cache_known_bytes(cache, boot->path)))
        return;

    /* Its misses may be blocks that have been learnt since, or that were not in RAM. */
    g_autoptr(YoloTrace) joined = earlier_trace(cache, boot->path);
    uint64_t earlier = bytes_of(joined);

    /* A short trace is no whole boot: a guest that was resumed, perhaps. */
    bool replaces = boot->direct && bytes_of(boot->trace) >= earlier / 4 * 3;
    if (!yolo_trace_merge(joined, boot->trace, NULL) ||
        is_tolerable(bytes_of(joined) - earlier, has_a_part ? 0 : earlier) ||
        (!replaces && earlier / YOLO_BLOCK_SIZE >= learning->worker->state->fs.learn_blocks) ||
        !is_stable(learning->worker, boot->path))
        return;
    save(learning, boot->path, replaces ? boot->trace : joined,
         learning->worker->state->fs.learn_blocks);

    int64_t now = g_get_monotonic_time();
    g_hash_table_insert(learning->saved_at, g_strdup(boot->path), g_memdup2(&now, sizeof now));
}

static uint64_t
missed_by(const YoloLearning *learning, const Container *container)
{
    YoloLayers *layers = yolo_cache_layers(learning->worker->cache);
    uint64_t bytes = 0;

    for (guint i = 0; i < container->layers->len; i++)
        bytes += yolo_layers_add_misses(layers, g_array_index(container->layers, uint64_t, i), 0);
    return bytes;
}

uint32_t
yolo_learning_note_start(YoloLearning *learning, const char *const *paths, const uint64_t *ids)
{
    YoloWorker *worker = learning->worker;
    YOLO_LOCK_SCOPE(&learning->lock);
    Container *container = g_hash_table_lookup(learning->containers, paths[0]);

    if (!container) {
        container = g_new0(Container, 1);
        container->layers = g_array_new(FALSE, FALSE, sizeof *ids);
        g_hash_table_insert(learning->containers, g_strdup(paths[0]), container);
    }
    if (container->until)
        return container->recorder ? yolo_recorder_view_id(container->recorder) : 0;
    container->until = g_get_monotonic_time() + worker->state->fs.learn_time;
    g_array_set_size(container->layers, 0);
    g_array_append_vals(container->layers, ids, g_strv_length((char **)paths));
    container->missed_before = missed_by(learning, container);
    if (container->retries == 0 && yolo_cache_known_bytes(worker->cache, paths[0]) > 0)
        return 0;
    container->retries -= container->retries > 0;
    container->recorder = yolo_recorder_start_for_layers(worker->fs, paths);
    return yolo_recorder_view_id(container->recorder);
}

/* Running containers miss too, which no image can fix, so futile retries stop it for an hour. */
static void
judge_start(YoloLearning *learning, const char *path, Container *container)
{
    int64_t now = g_get_monotonic_time();
    uint64_t missed = missed_by(learning, container);

    if ((container->outdated_at && now - container->outdated_at < AN_HOUR) ||
        is_tolerable(missed - MIN(missed, container->missed_before),
                     yolo_cache_known_bytes(learning->worker->cache, path)))
        return;
    container->retries = RETRIES;
    container->outdated_at = now;
}

/* Needs the lock. */
static void
queue_start(YoloLearning *learning, const YoloTrace *trace)
{
    if (!trace || yolo_trace_block_count(trace) == 0)
        return;

    const char *top = yolo_trace_layer(trace, 0);
    if (!g_hash_table_contains(learning->starts, top))
        g_hash_table_insert(learning->starts, g_strdup(top), yolo_trace_new());
    yolo_trace_merge(g_hash_table_lookup(learning->starts, top), trace, NULL);
}

void
yolo_learning_add_start(YoloLearning *learning, const YoloTrace *trace)
{
    YOLO_LOCK_SCOPE(&learning->lock);

    queue_start(learning, trace);
}

/* Ends the starts on FUSE whose time is up. */
static void
end_starts(YoloLearning *learning)
{
    YOLO_LOCK_SCOPE(&learning->lock);
    YoloLayers *layers = yolo_cache_layers(learning->worker->cache);
    GHashTableIter each;

    g_hash_table_iter_init(&each, learning->containers);
    for (void *path, *value; g_hash_table_iter_next(&each, &path, &value);) {
        Container *container = value;

        if (g_get_monotonic_time() < container->until)
            continue;
        if (container->recorder) {
            g_autoptr(YoloTrace) trace =
                yolo_recorder_stop(g_steal_pointer(&container->recorder), NULL);

            queue_start(learning, trace);
        } else if (container->until) {
            judge_start(learning, path, container);
        }
        container->until = 0;
        if (!yolo_layers_is_current(layers, g_array_index(container->layers, uint64_t, 0)))
            g_hash_table_iter_remove(&each);
    }
}

static YoloTrace *
take_start(YoloLearning *learning)
{
    YOLO_LOCK_SCOPE(&learning->lock);
    GHashTableIter each;
    void *top;
    void *trace;

    g_hash_table_iter_init(&each, learning->starts);
    if (!g_hash_table_iter_next(&each, &top, &trace))
        return NULL;
    g_hash_table_iter_steal(&each);
    g_free(top);
    learning->saving++;
    return trace;
}

static void
note_growth(YoloLearning *learning, const char *top)
{
    YOLO_LOCK_SCOPE(&learning->lock);
    Container *container = g_hash_table_lookup(learning->containers, top);

    if (container) {
        container->retries = 0;
        container->outdated_at = 0;
    }
}

/* Starts with other commands read other files, so a start adds to what was learnt before. */
static void
consider_start(YoloLearning *learning)
{
    int64_t began = g_get_monotonic_time();
    g_autoptr(YoloTrace) trace = began < learning->paused_until ? NULL : take_start(learning);

    if (!trace)
        return;

    const char *top = yolo_trace_layer(trace, 0);
    uint32_t max_blocks = learning->worker->state->fs.learn_start_blocks;
    g_autoptr(YoloTrace) joined = earlier_trace(learning->worker->cache, top);
    uint32_t blocks = yolo_trace_block_count(joined);
    uint32_t names = yolo_trace_file_count(joined);
    if (!yolo_trace_merge(joined, trace, NULL) ||
        (yolo_trace_block_count(joined) == blocks && yolo_trace_file_count(joined) == names))
        return;

    /* Past learn_max, older starts make room, unless this one misses little or could never fit. */
    bool overflows = blocks > 0 && yolo_trace_block_count(joined) > max_blocks;
    if (overflows &&
        (yolo_trace_block_count(trace) > max_blocks ||
         is_tolerable(bytes_of(joined) - (uint64_t)blocks * YOLO_BLOCK_SIZE, bytes_of(trace)) ||
         !yolo_trace_merge(trace, joined, NULL)))
        return;
    save(learning, top, overflows ? trace : joined, max_blocks);
    if (yolo_trace_block_count(joined) > blocks)
        note_growth(learning, top);
    learning->paused_until = began + (g_get_monotonic_time() - began) * (PAUSE_FACTOR + 1);
}

static GPtrArray *
take_boots(YoloLearning *learning)
{
    YOLO_LOCK_SCOPE(&learning->lock);
    GPtrArray *boots = yolo_boot_detectors_take_boots(learning->worker->fs);

    learning->saving = boots->len;
    return boots;
}

static void *
run(void *data)
{
    YoloLearning *learning = data;

    for (;;) {
        g_autoptr(GPtrArray) boots = take_boots(learning);

        for (guint i = 0; i < boots->len; i++)
            consider_boot(learning, boots->pdata[i]);
        end_starts(learning);
        consider_start(learning);
        g_usleep(TICK_US);
    }
    return NULL;
}

YoloLearning *
yolo_learning_start(YoloWorker *worker)
{
    YoloLearning *learning = g_new0(YoloLearning, 1);

    learning->worker = worker;
    learning->saved_at = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    learning->containers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, container_free);
    learning->starts =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)yolo_trace_free);
    pthread_mutex_init(&learning->lock, NULL);
    yolo_thread_start("learning", run, learning);
    return learning;
}

unsigned
yolo_learning_count(YoloLearning *learning)
{
    YOLO_LOCK_SCOPE(&learning->lock);
    unsigned count = learning->saving + g_hash_table_size(learning->starts) +
                     yolo_boot_detectors_count(learning->worker->fs);
    GHashTableIter each;

    g_hash_table_iter_init(&each, learning->containers);
    for (void *container; g_hash_table_iter_next(&each, NULL, &container);)
        count += ((Container *)container)->until != 0;
    return count;
}
