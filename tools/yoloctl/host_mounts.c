#include "host_mounts.h"

#include "base/io.h"
#include "control/client.h"
#include "control/socket.h"

#include <errno.h>
#include <gio/gio.h>
#include <unistd.h>

enum {
    MAX_ATTEMPTS = 10
};

const YoloMountEntry *
yolo_parent_mount(GPtrArray *table, const YoloMountEntry *entry)
{
    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *other = table->pdata[i];

        if (other->id == entry->parent && other != entry)
            return other;
    }
    return NULL;
}

/* Whether a path's lookup leaves `mount` for another of its submounts before it reaches `next`. */
static bool
is_diverted(GPtrArray *table, const YoloMountEntry *mount, const YoloMountEntry *next)
{
    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *other = table->pdata[i];

        /* A lookup starts at the process's root, and never enters a mount on top of that. */
        if (other->parent != mount->id || other == next || g_str_equal(other->path, "/"))
            continue;
        if (yolo_path_beneath(next ? next->path : mount->path, other->path))
            return true;
    }
    return false;
}

bool
yolo_is_covered(GPtrArray *table, const YoloMountEntry *entry)
{
    const YoloMountEntry *next = NULL;

    /* The depth is limited because a table that was read while mounts changed can have a loop. */
    for (guint depth = 0; entry && depth < table->len; depth++) {
        if (is_diverted(table, entry, next))
            return true;
        next = entry;
        entry = yolo_parent_mount(table, entry);
    }
    return false;
}

static gboolean
has_same_daemon(const void *one, const void *other)
{
    return ((const YoloMountEntry *)one)->device == ((const YoloMountEntry *)other)->device;
}

GPtrArray *
yolo_host_mounts(GPtrArray *table)
{
    GPtrArray *mounts = g_ptr_array_new();

    for (guint i = 0; i < table->len; i++) {
        YoloMountEntry *entry = table->pdata[i];
        guint earlier;

        if (!yolo_mount_of(entry, &(YoloMount){0}))
            continue;
        if (!g_ptr_array_find_with_equal_func(mounts, entry, has_same_daemon, &earlier))
            g_ptr_array_add(mounts, entry);
        else if (yolo_is_covered(table, mounts->pdata[earlier]))
            mounts->pdata[earlier] = entry;
    }
    return mounts;
}

static bool
may_control(const YoloMountEntry *entry, YoloMount *mount)
{
    return yolo_mount_of(entry, mount) && (geteuid() == 0 || geteuid() == mount->owner);
}

GPtrArray *
yolo_controllable_mounts(GPtrArray *table)
{
    GPtrArray *mounts = yolo_host_mounts(table);

    for (guint i = mounts->len; i-- > 0;) {
        if (!may_control(mounts->pdata[i], &(YoloMount){0}))
            g_ptr_array_remove_index(mounts, i);
    }
    return mounts;
}

YoloDaemonAnswer
yolo_ask_daemon(const YoloMountEntry *entry, int timeout_ms, GVariant **status)
{
    YoloMount mount;

    if (!may_control(entry, &mount))
        return YOLO_DAEMON_DENIED;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        g_auto(YoloFd) fd = yolo_socket_connect_within(&mount, timeout_ms);
        g_autoptr(GError) why = NULL;

        if (fd < 0 && (errno == ENOENT || errno == ECONNREFUSED))
            return YOLO_DAEMON_DEAD;

        g_autoptr(GVariant) reply =
            fd < 0 ? NULL : yolo_client_ask(fd, &(YoloRequest){.verb = YOLO_VERB_STATUS}, &why);
        *status = reply ? g_variant_lookup_value(reply, "status", G_VARIANT_TYPE_VARDICT) : NULL;
        if (*status)
            return YOLO_DAEMON_ANSWERED;

        /* The connection closes when the worker is replaced; the next worker will answer. */
        if (!g_error_matches(why, G_IO_ERROR, G_IO_ERROR_CONNECTION_CLOSED))
            break;
    }
    return YOLO_DAEMON_UNRESPONSIVE;
}
