#include "layers/recording.h"

#include "base/error.h"
#include "base/io.h"
#include "layers/namespaces.h"
#include "layers/used_names.h"
#include "layers/used_pages.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/fanotify.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    /* Each event that is read takes a descriptor. */
    EVENTS_AT_ONCE = 8,

    /* Samples are taken often while the container finds new files or pages, and rarely later. */
    MIN_PAUSE_US = 2000,
    MAX_PAUSE_US = 250000,
    PAUSE_PER_WORK = 8,
    IDLE_PER_PAUSE = 8,

    /* The kernel may drop dentries, so a long start has its names collected on the way too. */
    FIRST_NAMES_US = 4 * G_USEC_PER_SEC,
};

struct YoloRecording {
    YoloOverlayMount *overlay;
    int source_fd;
    int events;
    int stop;
    atomic_bool started;
    atomic_uint files;
};

/* A queued event holds its mount, so the engine's own is left out: it could not be unmounted. */
static bool
mark(const YoloRecording *recording)
{
    const YoloOverlayMount *overlay = recording->overlay;
    g_auto(YoloFd) root =
        yolo_namespace_open_mount(overlay->pid, overlay->mountpoint, overlay->device);
    unsigned ignore = FAN_MARK_MOUNT | FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY;

    /* One that is unmounted already had no container. */
    return root < 0 ||
           (fanotify_mark(recording->events, FAN_MARK_ADD | ignore, FAN_OPEN, root, ".") == 0 &&
            fanotify_mark(recording->events, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_OPEN, root,
                          ".") == 0);
}

YoloRecording *
yolo_recording_new(const YoloOverlayMount *overlay, int source_fd, GError **error)
{
    YoloRecording *recording = g_new0(YoloRecording, 1);

    recording->overlay = yolo_overlay_mount_copy(overlay);
    recording->source_fd = source_fd;
    recording->stop = eventfd(0, EFD_CLOEXEC);
    recording->events = fanotify_init(FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK,
                                      O_RDONLY | O_NONBLOCK | O_LARGEFILE | O_NOATIME | O_CLOEXEC);
    if (recording->stop >= 0 && recording->events >= 0 && mark(recording))
        return recording;
    yolo_fail_errno(error, "cannot watch %s with fanotify", overlay->mountpoint);
    yolo_recording_free(recording);
    return NULL;
}

void
yolo_recording_free(YoloRecording *recording)
{
    yolo_overlay_mount_free(recording->overlay);
    yolo_close(&recording->events);
    yolo_close(&recording->stop);
    g_free(recording);
}

void
yolo_recording_stop(YoloRecording *recording)
{
    eventfd_write(recording->stop, 1);
}

void
yolo_recording_follow(YoloRecording *recording)
{
    if (!recording->started)
        mark(recording);
}

uint32_t
yolo_recording_file_count(const YoloRecording *recording)
{
    return recording->files;
}

/* Waits until `until`, or for an event too. Returns false if the recording is to end. */
static bool
await(const YoloRecording *recording, int64_t until, int64_t deadline, bool for_event)
{
    struct pollfd fds[] = {{recording->stop, POLLIN, 0}, {recording->events, POLLIN, 0}};
    int64_t left = MAX(MIN(until, deadline) - g_get_monotonic_time(), 0);

    ppoll(fds, for_event ? 2 : 1,
          &(struct timespec){left / G_USEC_PER_SEC, left % G_USEC_PER_SEC * 1000}, NULL);
    if (for_event)
        return fds[1].revents != 0;
    return !fds[0].revents && g_get_monotonic_time() < deadline;
}

/* Returns whether a file was opened for the first time. Stops early if opens keep coming. */
static bool
read_events(YoloRecording *recording, YoloUsedPages *pages)
{
    int64_t until = g_get_monotonic_time() + MAX_PAUSE_US;
    struct fanotify_event_metadata events[EVENTS_AT_ONCE];
    bool any_new = false;

    for (ssize_t size; g_get_monotonic_time() < until &&
                       (size = read(recording->events, events, sizeof events)) > 0;) {
        for (size_t i = 0; i < (size_t)size / sizeof *events; i++) {
            g_auto(YoloFd) fd = events[i].fd;

            any_new |= fd >= 0 && yolo_used_pages_note_open(pages, events[i].pid, fd);
        }
    }
    recording->files = yolo_used_pages_file_count(pages);
    return any_new;
}

static int
copy_overlay(const YoloRecording *recording)
{
    const YoloOverlayMount *overlay = recording->overlay;

    return yolo_namespace_copy_mount(overlay->pid, overlay->mountpoint, overlay->device);
}

/*
 * The engine unmounts a short-lived container at once, so a private copy of the mount keeps the
 * dentries until they have been read.
 */
static bool
observe(YoloRecording *recording, int64_t deadline, YoloUsedPages *pages, GHashTable *names)
{
    g_auto(YoloFd) copy = copy_overlay(recording);
    int64_t began = g_get_monotonic_time();
    int64_t news_at = began;
    int64_t names_after = FIRST_NAMES_US;

    if (copy < 0)
        return false;

    /* This thread may have the monitor's priority, and the rest must not push the container aside.
     */
    setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, (id_t)getpid()));
    for (bool running = true;;) {
        int64_t before = g_get_monotonic_time();

        if (read_events(recording, pages))
            news_at = before;
        if (yolo_used_pages_sample(pages))
            news_at = before;

        int64_t now = g_get_monotonic_time();
        if (!running || now - began > names_after) {
            yolo_used_names_collect(copy, recording->source_fd, recording->overlay->layers, pages,
                                    names);
            names_after *= 4;
        }
        if (!running)
            return true;

        int64_t pause = CLAMP((now - news_at) / IDLE_PER_PAUSE, MIN_PAUSE_US, MAX_PAUSE_US);
        running =
            await(recording, now + MAX(pause, (now - before) * PAUSE_PER_WORK), deadline, false);
    }
}

static bool
is_wanted(char *const *paths, const char *path)
{
    bool wanted = !paths || !*paths;

    for (; !wanted && *paths; paths++)
        wanted = yolo_path_beneath(path, *paths) != NULL;
    return wanted;
}

/* The hard link that has a file's pages in the boot image keeps them. */
static int
compare_names(const void *a, const void *b, void *pages)
{
    int order =
        yolo_used_pages_has_pinned_pages(pages, b) - yolo_used_pages_has_pinned_pages(pages, a);

    return order ? order : strcmp(a, b);
}

static bool
make_trace(const YoloRecording *recording, YoloUsedPages *pages, GHashTable *names,
           char *const *paths, YoloRecorded *recorded, GError **error)
{
    g_autoptr(YoloTrace) trace = yolo_trace_new();
    g_autoptr(GList) sorted =
        g_list_sort_with_data(g_hash_table_get_keys(names), compare_names, pages);

    for (char **layer = recording->overlay->layers; *layer; layer++) {
        if (is_wanted(paths, *layer) && !yolo_trace_add_layer(trace, *layer, error))
            return false;
    }
    for (const GList *name = sorted; name; name = name->next) {
        uint64_t inode = GPOINTER_TO_SIZE(g_hash_table_lookup(names, name->data));

        if (!is_wanted(paths, name->data))
            continue;
        if (!yolo_used_pages_add(pages, name->data, inode, trace, &recorded->miss_bytes, error))
            return false;
        recorded->miss_names += !yolo_used_pages_is_pinned(pages, name->data);
    }
    recorded->trace = g_steal_pointer(&trace);
    return true;
}

bool
yolo_recording_run(YoloRecording *recording, const YoloTrace *pinned, int64_t deadline,
                   char *const *paths, YoloRecorded *recorded, GError **error)
{
    g_autoptr(YoloUsedPages) pages = yolo_used_pages_new(recording->source_fd, pinned);
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    *recorded = (YoloRecorded){0};
    if (!await(recording, deadline, deadline, true))
        return true;
    recording->started = true;
    if (recording->overlay->exclusive)
        return yolo_fail(error, "%s cannot be recorded, since the overlay has index=on",
                         recording->overlay->mountpoint);
    if (!observe(recording, deadline, pages, names))
        return yolo_fail(error, "%s was unmounted before it could be recorded",
                         recording->overlay->mountpoint);
    return make_trace(recording, pages, names, paths, recorded, error);
}
