#include "layers/recording/overlay_monitor.h"

#include "base/io.h"
#include "base/thread.h"
#include "layers/lowerdirs.h"
#include "layers/recording/namespaces.h"
#include "trace/trace.h"

#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    /* How often to look for a rootless engine's namespace: before one is found, and otherwise. */
    SEARCH_MS = 100,
    REVIEW_MS = 2000,

    /* Neither that search nor a user who keeps mounting may take a processor. */
    REST_PER_SEARCH = 50,
    REST_PER_UPDATE = 2,

    READ_PIECE = 64 << 10,
};

typedef struct {
    int source_fd;
    const char *source;
    YoloOverlayEvents events;
    GArray *namespaces;
    int search_ms;
    GHashTable *overlays; /* the device of each that is mounted, to its options */
} Monitor;

YoloOverlayMount *
yolo_overlay_mount_copy(const YoloOverlayMount *overlay)
{
    YoloOverlayMount *copy = g_memdup2(overlay, sizeof *overlay);

    copy->mountpoint = g_strdup(overlay->mountpoint);
    copy->layers = g_strdupv(overlay->layers);
    copy->upper = g_strdup(overlay->upper);
    return copy;
}

void
yolo_overlay_mount_free(YoloOverlayMount *overlay)
{
    g_free(overlay->mountpoint);
    g_strfreev(overlay->layers);
    g_free(overlay->upper);
    g_free(overlay);
}

static GStrv
layers_in_source(const Monitor *monitor, GStrv layers)
{
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();

    for (char **layer = layers; *layer; layer++) {
        const char *relative = yolo_path_beneath(*layer, monitor->source);

        if (relative && yolo_trace_check_path(relative, NULL) &&
            (layer != layers || !yolo_layer_is_dockers_init(*layer)))
            g_strv_builder_add(found, relative);
    }
    return g_strv_builder_end(found);
}

static void
announce(const Monitor *monitor, pid_t pid, const YoloMountEntry *entry)
{
    const YoloOverlayEvents *events = &monitor->events;
    YoloOverlayOptions options = {0};
    g_autoptr(GError) error = NULL;

    yolo_overlay_options_parse(&options, entry, entry->options);

    g_auto(GStrv) all = yolo_lowerdirs_find_layers(&options, entry->path, &error);
    g_auto(GStrv) layers = all ? layers_in_source(monitor, all) : NULL;
    const char *upper = options.upper ? yolo_path_beneath(options.upper, monitor->source) : NULL;
    if (layers && *layers)
        events->mounted(events->context,
                        &(YoloOverlayMount){pid, entry->path, entry->device, layers, (char *)upper,
                                            yolo_overlay_options_have_index(&options)});
    else if (error && upper)
        events->failed(events->context, error->message);
    yolo_overlay_options_clear(&options);
}

static GPtrArray *
read_table(int mountinfo)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *piece = g_malloc(READ_PIECE);

    for (ssize_t count; (count = yolo_pread_all(mountinfo, piece, READ_PIECE, text->len)) > 0;)
        g_string_append_len(text, piece, count);
    return yolo_mount_table_parse(text->str);
}

/* Adds the namespace's overlays to `now`, and takes those that it had before out of `before`. */
static void
read_namespace(const Monitor *monitor, const YoloNamespace *namespace, GHashTable *before,
               GHashTable *now)
{
    g_autoptr(GPtrArray) table = read_table(namespace->mountinfo);

    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *entry = table->pdata[i];
        void *key = GSIZE_TO_POINTER(entry->device);

        if (!g_str_equal(entry->type, "overlay") || !g_str_equal(entry->root, "/") ||
            g_hash_table_contains(now, key))
            continue;

        char *options = g_strjoinv(",", entry->options);
        g_hash_table_insert(now, key, options);
        if (!before)
            continue;

        /* The kernel gives a device number to the next overlay as soon as it is free. */
        bool same = g_strcmp0(g_hash_table_lookup(before, key), options) == 0;
        if (g_hash_table_remove(before, key) && !same)
            monitor->events.unmounted(monitor->events.context, entry->device);
        if (!same)
            announce(monitor, namespace->pid, entry);
    }
}

static void
update(Monitor *monitor)
{
    g_autoptr(GHashTable) before = monitor->overlays;
    g_autoptr(GList) gone = NULL;

    monitor->overlays = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    for (guint i = 0; i < monitor->namespaces->len; i++)
        read_namespace(monitor, &g_array_index(monitor->namespaces, YoloNamespace, i), before,
                       monitor->overlays);
    if (!before)
        return;
    gone = g_hash_table_get_keys(before);
    for (const GList *device = gone; device; device = device->next)
        monitor->events.unmounted(monitor->events.context, GPOINTER_TO_SIZE(device->data));
    monitor->events.changed(monitor->events.context);
}

/* Returns whether to look for namespaces again. */
static bool
await_change(const Monitor *monitor)
{
    guint count = monitor->namespaces->len;
    g_autofree struct pollfd *fds = g_new(struct pollfd, 2 * (size_t)count);

    for (guint i = 0; i < count; i++) {
        const YoloNamespace *namespace = &g_array_index(monitor->namespaces, YoloNamespace, i);

        fds[i] = (struct pollfd){namespace->mountinfo, POLLPRI, 0};
        fds[count + i] = (struct pollfd){namespace->process, POLLIN, 0};
    }
    for (;;) {
        bool rootless = yolo_namespaces_may_appear(monitor->source_fd);

        if (poll(fds, 2 * (nfds_t)count, rootless && count == 1 ? monitor->search_ms : REVIEW_MS) >
            0)
            break;
        if (rootless || count == 0)
            return true;
    }
    for (guint i = 0; i < count; i++) {
        if (fds[count + i].revents)
            return true;
    }
    return false;
}

/* This thread's, in microseconds. */
static int64_t
processor_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * G_USEC_PER_SEC + time.tv_nsec / 1000;
}

static void *
run(void *data)
{
    Monitor *monitor = data;

    /* On a busy host, a short container must not come and go unseen. */
    setpriority(PRIO_PROCESS, (id_t)gettid(), PRIO_MIN);
    for (;;) {
        bool search = await_change(monitor);
        int64_t began = processor_time();

        if (search) {
            g_array_unref(monitor->namespaces);
            monitor->namespaces = yolo_namespaces_find(monitor->source_fd);
            monitor->search_ms =
                MAX(SEARCH_MS, (int)((processor_time() - began) * REST_PER_SEARCH / 1000));
        }
        update(monitor);
        g_usleep((gulong)(processor_time() - began) * REST_PER_UPDATE);
    }
    return NULL;
}

bool
yolo_overlay_monitor_start(int source_fd, const char *source, YoloOverlayEvents events)
{
    Monitor *monitor = g_new(Monitor, 1);

    *monitor =
        (Monitor){source_fd, source, events, yolo_namespaces_find(source_fd), SEARCH_MS, NULL};
    update(monitor);
    return yolo_thread_start("overlays", run, monitor);
}
