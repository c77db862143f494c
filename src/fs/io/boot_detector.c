#include "fs/io/boot_detector.h"

#include "base/lock.h"
#include "fs/core/handles.h"
#include "fs/io/pages.h"
#include "fs/io/recorder.h"
#include "store/stable.h"

enum {
    MIN_FILE_SIZE = 1 << 20,
    MAX_BOOT_DETECTORS = 4096,

    /* A read that starts this near the end of a recent one continues it. */
    STREAMS = 4,
    NEAR = 16 << 10,

    /* Copies of sparse files jump too, but only forwards. */
    MIN_JUMPS = 16,
    MIN_JUMPS_BACK = 4,
    MAX_PERCENT_READ = 90,
};

struct YoloBootDetector {
    YoloBoot *boot; /* NULL once it has ended */
    const YoloNode *node;
    uint64_t size;
    uint64_t bytes;         /* distinct, as far as the trace tells */
    uint64_t ends[STREAMS]; /* the latest first */
    unsigned jumps;
    unsigned jumps_back;
};

struct YoloBootDetectors {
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

YoloBootDetectors *
yolo_boot_detectors_new(void)
{
    YoloBootDetectors *boot_detectors = g_new(YoloBootDetectors, 1);

    pthread_mutex_init(&boot_detectors->lock, NULL);
    boot_detectors->running = g_ptr_array_new();
    boot_detectors->boots = g_ptr_array_new_with_free_func(boot_free);
    return boot_detectors;
}

/* Returns whether it is the only detector on its file, or false if there are too many. */
static bool
add(YoloBootDetectors *boot_detectors, YoloBootDetector *detector)
{
    YOLO_LOCK_SCOPE(&boot_detectors->lock);
    bool alone = true;

    if (boot_detectors->running->len == MAX_BOOT_DETECTORS) {
        boot_free(g_steal_pointer(&detector->boot));
        return false;
    }
    for (guint i = 0; i < boot_detectors->running->len; i++)
        alone &= ((YoloBootDetector *)boot_detectors->running->pdata[i])->node != detector->node;
    g_ptr_array_add(boot_detectors->running, detector);
    return alone;
}

void
yolo_boot_detector_begin(YoloFs *fs, YoloHandle *handle, const struct statx *status)
{
    if (fs->state->learn_time == 0 || fs->state->bypass || handle->node->layer ||
        status->stx_size < MIN_FILE_SIZE || yolo_recorders_cover(fs, handle->node) ||
        !yolo_stable_lacks_writer(yolo_handle_reader(fs, handle)))
        return;

    g_autofree char *path = yolo_node_path(fs->nodes, handle->node);
    g_autoptr(YoloTrace) trace = yolo_trace_new();
    uint32_t file;
    if (!path || !yolo_trace_add_file(trace, path, &file, NULL))
        return;

    YoloBoot boot = {.opened_at = handle->opened_at, .direct = handle->flags & O_DIRECT};
    boot.path = g_steal_pointer(&path);
    boot.trace = g_steal_pointer(&trace);

    YoloBootDetector *detector = g_new(YoloBootDetector, 1);
    *detector =
        (YoloBootDetector){g_memdup2(&boot, sizeof boot), handle->node, .size = status->stx_size};
    handle->detector = detector;

    /* What an earlier reader left in the kernel's cache would be missing from the trace. */
    g_autoptr(YoloMap) map = yolo_fs_map(fs, handle->node);
    if (add(fs->boot_detectors, detector) && !boot.direct && !map)
        yolo_pages_drop(fs, handle->node);
}

static void
note_position(YoloBootDetector *detector, uint64_t offset, uint64_t length)
{
    unsigned stream = 0;

    while (stream < STREAMS &&
           (offset + NEAR < detector->ends[stream] || offset > detector->ends[stream] + NEAR))
        stream++;
    if (stream == STREAMS) {
        detector->jumps++;
        detector->jumps_back += offset < detector->ends[0];
        stream--;
    }
    for (; stream > 0; stream--)
        detector->ends[stream] = detector->ends[stream - 1];
    detector->ends[0] = offset + length;
}

void
yolo_boot_detector_note_read(YoloFs *fs, YoloHandle *handle, uint64_t offset, uint64_t length,
                             uint64_t missed)
{
    YoloBootDetector *detector = handle->detector;

    if (!detector || g_get_monotonic_time() - handle->opened_at > fs->state->learn_time)
        return;

    YOLO_LOCK_SCOPE(&fs->boot_detectors->lock);
    if (!detector->boot)
        return;
    note_position(detector, offset, length);
    detector->boot->miss_bytes += missed;
    if (yolo_trace_block_count(detector->boot->trace) >= fs->state->learn_blocks) {
        detector->bytes += length;
        return;
    }
    yolo_trace_record_read(detector->boot->trace, 0, offset, length, NULL);
    detector->bytes = (uint64_t)yolo_trace_block_count(detector->boot->trace) * YOLO_BLOCK_SIZE;
}

static bool
is_boot(const YoloBootDetector *detector)
{
    return detector->jumps >= MIN_JUMPS && detector->jumps_back >= MIN_JUMPS_BACK &&
           detector->bytes < detector->size / 100 * MAX_PERCENT_READ &&
           detector->node->written_at < detector->boot->opened_at;
}

static void
finish(YoloBootDetectors *boot_detectors, YoloBootDetector *detector)
{
    if (is_boot(detector))
        g_ptr_array_add(boot_detectors->boots, detector->boot);
    else
        boot_free(detector->boot);
    detector->boot = NULL;
    g_ptr_array_remove_fast(boot_detectors->running, detector);
}

void
yolo_boot_detector_end(YoloFs *fs, YoloHandle *handle)
{
    g_autofree YoloBootDetector *detector = atomic_exchange(&handle->detector, NULL);

    if (!detector)
        return;

    YOLO_LOCK_SCOPE(&fs->boot_detectors->lock);
    if (detector->boot)
        finish(fs->boot_detectors, detector);
}

GPtrArray *
yolo_boot_detectors_take_boots(YoloFs *fs)
{
    YoloBootDetectors *boot_detectors = fs->boot_detectors;
    YOLO_LOCK_SCOPE(&boot_detectors->lock);
    GPtrArray *boots = boot_detectors->boots;

    for (guint i = boot_detectors->running->len; i-- > 0;) {
        YoloBootDetector *detector = boot_detectors->running->pdata[i];

        if (g_get_monotonic_time() - detector->boot->opened_at > fs->state->learn_time)
            finish(boot_detectors, detector);
    }
    boot_detectors->boots = g_ptr_array_new_with_free_func(boot_free);
    return boots;
}

unsigned
yolo_boot_detectors_count(YoloFs *fs)
{
    YOLO_LOCK_SCOPE(&fs->boot_detectors->lock);
    unsigned count = fs->boot_detectors->boots->len;

    for (guint i = 0; i < fs->boot_detectors->running->len; i++)
        count += is_boot(fs->boot_detectors->running->pdata[i]);
    return count;
}
