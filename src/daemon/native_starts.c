#include "daemon/native_starts.h"

#include "base/lock.h"
#include "daemon/learning.h"
#include "daemon/starts.h"
#include "layers/recording/recording.h"

#include <unistd.h>

/* Each takes a thread. */
enum {
    MAX_RECORDINGS = 64
};

struct YoloNativeCapture {
    YoloNativeStarts *starts;
    GStrv paths;
    YoloTrace *trace;
    GError *failure;
};

/* One overlay's recording, which has a thread of its own. */
typedef struct {
    YoloNativeStarts *starts;
    YoloNativeCapture *capture; /* NULL if it is for learning and status */
    char *top;
    dev_t device;
    YoloRecording *recording;
} Start;

struct YoloNativeStarts {
    YoloWorker *worker;

    pthread_mutex_t lock; /* guards these lists and the captures */
    pthread_cond_t ended;
    GPtrArray *running;
    GPtrArray *captures;
};

/* Needs the lock. Counts those of this capture. */
static unsigned
count_running(const YoloNativeStarts *starts, const YoloNativeCapture *capture)
{
    unsigned count = 0;

    for (guint i = 0; i < starts->running->len; i++) {
        const Start *start = starts->running->pdata[i];

        count += start->capture == capture;
    }
    return count;
}

static void
start_free(Start *start)
{
    yolo_recording_free(start->recording);
    g_free(start->top);
    g_free(start);
}

static void
report(const Start *start, const YoloRecorded *recorded, const GError *failure)
{
    YoloWorker *worker = start->starts->worker;

    if (failure)
        yolo_count_start(worker, false, failure->message);
    if (!recorded->trace)
        return;
    yolo_cache_note_start(worker->cache, start->top, recorded->miss_bytes);
    if (!start->capture && worker->learning && (recorded->miss_bytes || recorded->miss_names))
        yolo_learning_add_start(worker->learning, recorded->trace);
    yolo_count_start(worker, true, NULL);
}

static void
end(Start *start, const YoloTrace *trace, const GError *failure)
{
    YoloNativeCapture *capture = start->capture;
    YOLO_LOCK_SCOPE(&start->starts->lock);

    if (capture) {
        if (!capture->failure && failure)
            capture->failure = g_error_copy(failure);
        if (!capture->failure && trace)
            yolo_trace_merge(capture->trace, trace, &capture->failure);
    }
    g_ptr_array_remove_fast(start->starts->running, start);
    pthread_cond_broadcast(&start->starts->ended);
}

static void *
record(void *data)
{
    Start *start = data;
    const YoloNativeCapture *capture = start->capture;
    const YoloWorker *worker = start->starts->worker;
    int64_t deadline = capture ? INT64_MAX : g_get_monotonic_time() + worker->state->start_time;
    g_autoptr(YoloTrace) known = yolo_cache_loaded_trace(worker->cache, start->top);
    g_autoptr(GError) error = NULL;
    YoloRecorded recorded;

    yolo_recording_run(start->recording, known, deadline, capture ? capture->paths : NULL,
                       &recorded, &error);
    report(start, &recorded, error);
    end(start, recorded.trace, error);
    yolo_trace_free(recorded.trace);
    start_free(start);
    return NULL;
}

/* Needs the lock. */
static void
begin(YoloNativeStarts *starts, YoloNativeCapture *capture, const YoloOverlayMount *overlay)
{
    g_autoptr(GError) error = NULL;

    if (count_running(starts, capture) >= MAX_RECORDINGS)
        return;

    YoloRecording *recording =
        yolo_recording_new(overlay, starts->worker->state->fs.source_fd, &error);
    if (!recording) {
        yolo_count_start(starts->worker, false, error->message);
        if (capture && !capture->failure)
            capture->failure = g_steal_pointer(&error);
        return;
    }

    Start *start = g_new(Start, 1);
    *start = (Start){starts, capture, g_strdup(overlay->layers[0]), overlay->device, recording};
    if (yolo_thread_start("start", record, start))
        g_ptr_array_add(starts->running, start);
    else
        start_free(start);
}

static void
on_mounted(void *context, const YoloOverlayMount *overlay)
{
    YoloNativeStarts *starts = context;
    YoloWorker *worker = starts->worker;

    if (worker->state->fs.bypass)
        return;
    yolo_request_layers(worker, (const char *const *)overlay->layers);

    YOLO_LOCK_SCOPE(&starts->lock);
    for (guint i = 0; i < starts->captures->len; i++)
        begin(starts, starts->captures->pdata[i], overlay);
    if (starts->captures->len == 0 &&
        (worker->learning || yolo_cache_known_bytes(worker->cache, overlay->layers[0]) > 0))
        begin(starts, NULL, overlay);
}

static void
on_unmounted(void *context, dev_t device)
{
    YoloNativeStarts *starts = context;
    YOLO_LOCK_SCOPE(&starts->lock);

    for (guint i = 0; i < starts->running->len; i++) {
        const Start *start = starts->running->pdata[i];

        if (start->device == device)
            yolo_recording_stop(start->recording);
    }
}

static void
on_failed(void *context, const char *reason)
{
    yolo_count_start(((YoloNativeStarts *)context)->worker, false, reason);
}

static void
on_changed(void *context)
{
    YoloNativeStarts *starts = context;
    YOLO_LOCK_SCOPE(&starts->lock);

    for (guint i = 0; i < starts->running->len; i++)
        yolo_recording_follow(((Start *)starts->running->pdata[i])->recording);
}

YoloNativeStarts *
yolo_native_starts_new(YoloWorker *worker)
{
    const YoloState *state = worker->state;

    if (state->cache.settings.fuse_layers || state->cache.settings.on_ssd || geteuid() != 0)
        return NULL;

    YoloNativeStarts *starts = g_new(YoloNativeStarts, 1);
    *starts =
        (YoloNativeStarts){worker, .running = g_ptr_array_new(), .captures = g_ptr_array_new()};
    pthread_mutex_init(&starts->lock, NULL);
    pthread_cond_init(&starts->ended, NULL);
    yolo_overlay_monitor_start(
        state->fs.source_fd, state->cache.source,
        (YoloOverlayEvents){on_mounted, on_unmounted, on_failed, on_changed, starts});
    return starts;
}

unsigned
yolo_native_starts_count(YoloNativeStarts *starts)
{
    YOLO_LOCK_SCOPE(&starts->lock);

    return count_running(starts, NULL);
}

YoloNativeCapture *
yolo_native_capture_start(YoloNativeStarts *starts, char *const *paths)
{
    YoloNativeCapture *capture = g_new(YoloNativeCapture, 1);
    YOLO_LOCK_SCOPE(&starts->lock);

    *capture = (YoloNativeCapture){starts, g_strdupv((char **)paths), yolo_trace_new(), NULL};
    g_ptr_array_add(starts->captures, capture);
    return capture;
}

YoloTrace *
yolo_native_capture_stop(YoloNativeCapture *capture, GError **error)
{
    g_autofree YoloNativeCapture *owned = capture;
    YoloNativeStarts *starts = capture->starts;
    YOLO_LOCK_SCOPE(&starts->lock);

    g_ptr_array_remove(starts->captures, capture);
    for (guint i = 0; i < starts->running->len; i++) {
        const Start *start = starts->running->pdata[i];

        if (start->capture == capture)
            yolo_recording_stop(start->recording);
    }
    while (count_running(starts, capture) > 0)
        pthread_cond_wait(&starts->ended, &starts->lock);
    g_strfreev(capture->paths);
    if (!capture->failure)
        return capture->trace;
    g_propagate_error(error, capture->failure);
    yolo_trace_free(capture->trace);
    return NULL;
}
