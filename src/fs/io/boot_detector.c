#include "fs/io/boot_detector.h"

#include "base/lock.h"
#include "fs/core/handles.h"
#include "fs/io/pages.h"
#include "fs/io/recorder.h"
#include "store/stable.h"

enum {
    MIN_FILE_SIZE = 1 << 20,
    MAX_WATCHES = 4096,

    /* A read that starts this near the end of a recent one continues it. */
    STREAMS = 4,
    NEAR = 16 << 10,

    /* Copies of sparse files jump too, but only forwards. */
    MIN_JUMPS = 16,
    MIN_JUMPS_BACK = 4,
    MAX_PERCENT_READ = 90,
};

struct YoloWatch {
    YoloBoot *boot; /* NULL once it has ended */
    const YoloNode *node;
    uint64_t size;
    uint64_t bytes;         /* distinct, as far as the trace tells */
    uint64_t ends[STREAMS]; /* the latest first */
    unsigned jumps;
    unsigned jumps_back;
};

struct YoloWatches {
    pthread_mutex_t lock;
    GPtrArray *running;
    GPtrArray *boots;
};

static void
boot_free(void *data)
{
    YoloBoot *boot = data;

    g_free(boot->path);
    yolo_trace_free(boot->trace);
    g_free(boot);
}

YoloWatches *
yolo_watches_new(void)
{
    YoloWatches *watches = g_new(YoloWatches, 1);

    pthread_mutex_init(&watches->lock, NULL);
    watches->running = g_ptr_array_new();
    watches->boots = g_ptr_array_new_with_free_func(boot_free);
    return watches;
}

/* Returns whether it is the only watch on its file, or false if there are too many. */
static bool
add(YoloWatches *watches, YoloWatch *watch)
{
    YOLO_LOCK_SCOPE(&watches->lock);
    bool alone = true;

    if (watches->running->len == MAX_WATCHES) {
        boot_free(g_steal_pointer(&watch->boot));
        return false;
    }
    for (guint i = 0; i < watches->running->len; i++)
        alone &= ((YoloWatch *)watches->running->pdata[i])->node != watch->node;
    g_ptr_array_add(watches->running, watch);
    return alone;
}

void
yolo_watch_begin(YoloFs *fs, YoloHandle *handle, const struct statx *status)
{
    if (fs->state->learn_time == 0 || fs->state->bypass || handle->node->layer ||
        status->stx_size < MIN_FILE_SIZE || yolo_recorders_cover(fs, handle->node) ||
        !yolo_quiet_lacks_writer(yolo_handle_reader(fs, handle)))
        return;

    g_autofree char *path = yolo_node_path(fs->nodes, handle->node);
    g_autoptr(YoloTrace) trace = yolo_trace_new();
    uint32_t file;
    if (!path || !yolo_trace_add_file(trace, path, &file, NULL))
        return;

    YoloBoot boot = {.opened_at = handle->opened_at, .direct = handle->flags & O_DIRECT};
    boot.path = g_steal_pointer(&path);
    boot.trace = g_steal_pointer(&trace);

    YoloWatch *watch = g_new(YoloWatch, 1);
    *watch = (YoloWatch){g_memdup2(&boot, sizeof boot), handle->node, .size = status->stx_size};
    handle->watch = watch;

    /* What an earlier reader left in the kernel's cache would be missing from the trace. */
    g_autoptr(YoloMap) map = yolo_fs_map(fs, handle->node);
    if (add(fs->watches, watch) && !boot.direct && !map)
        yolo_pages_drop(fs, handle->node);
}

static void
note_position(YoloWatch *watch, uint64_t offset, uint64_t length)
{
    unsigned stream = 0;

    while (stream < STREAMS &&
           (offset + NEAR < watch->ends[stream] || offset > watch->ends[stream] + NEAR))
        stream++;
    if (stream == STREAMS) {
        watch->jumps++;
        watch->jumps_back += offset < watch->ends[0];
        stream--;
    }
    for (; stream > 0; stream--)
        watch->ends[stream] = watch->ends[stream - 1];
    watch->ends[0] = offset + length;
}

void
yolo_watch_note_read(YoloFs *fs, YoloHandle *handle, uint64_t offset, uint64_t length,
                     uint64_t missed)
{
    YoloWatch *watch = handle->watch;

    if (!watch || g_get_monotonic_time() - handle->opened_at > fs->state->learn_time)
        return;

    YOLO_LOCK_SCOPE(&fs->watches->lock);
    if (!watch->boot)
        return;
    note_position(watch, offset, length);
    watch->boot->miss_bytes += missed;
    if (yolo_trace_block_count(watch->boot->trace) >= fs->state->learn_blocks) {
        watch->bytes += length;
        return;
    }
    yolo_trace_record_read(watch->boot->trace, 0, offset, length, NULL);
    watch->bytes = (uint64_t)yolo_trace_block_count(watch->boot->trace) * YOLO_BLOCK_SIZE;
}

static bool
is_boot(const YoloWatch *watch)
{
    return watch->jumps >= MIN_JUMPS && watch->jumps_back >= MIN_JUMPS_BACK &&
           watch->bytes < watch->size / 100 * MAX_PERCENT_READ &&
           watch->node->written_at < watch->boot->opened_at;
}

static void
finish(YoloWatches *watches, YoloWatch *watch)
{
    if (is_boot(watch))
        g_ptr_array_add(watches->boots, watch->boot);
    else
        boot_free(watch->boot);
    watch->boot = NULL;
    g_ptr_array_remove_fast(watches->running, watch);
}

void
yolo_watch_end(YoloFs *fs, YoloHandle *handle)
{
    g_autofree YoloWatch *watch = atomic_exchange(&handle->watch, NULL);

    if (!watch)
        return;

    YOLO_LOCK_SCOPE(&fs->watches->lock);
    if (watch->boot)
        finish(fs->watches, watch);
}

GPtrArray *
yolo_watches_take_boots(YoloFs *fs)
{
    YoloWatches *watches = fs->watches;
    YOLO_LOCK_SCOPE(&watches->lock);
    GPtrArray *boots = watches->boots;

    for (guint i = watches->running->len; i-- > 0;) {
        YoloWatch *watch = watches->running->pdata[i];

        if (g_get_monotonic_time() - watch->boot->opened_at > fs->state->learn_time)
            finish(watches, watch);
    }
    watches->boots = g_ptr_array_new_with_free_func(boot_free);
    return boots;
}

unsigned
yolo_watches_count(YoloFs *fs)
{
    YOLO_LOCK_SCOPE(&fs->watches->lock);
    unsigned count = fs->watches->boots->len;

    for (guint i = 0; i < fs->watches->running->len; i++)
        count += is_boot(fs->watches->running->pdata[i]);
    return count;
}
