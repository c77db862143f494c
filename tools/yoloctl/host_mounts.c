#include "host_mounts.h"

#include <unistd.h>

static gboolean
has_same_daemon(const void *one, const void *other)
{
    return ((const YoloMountEntry *)one)->device == ((const YoloMountEntry *)other)->device;
}

GPtrArray *
yolo_controllable_mounts(GPtrArray *table)
{
    GPtrArray *mounts = g_ptr_array_new();

    for (guint i = 0; i < table->len; i++) {
        YoloMountEntry *entry = table->pdata[i];
        YoloMount mount;
        guint earlier;

        if (!yolo_mount_of(entry, &mount) || (geteuid() != 0 && geteuid() != mount.owner))
            continue;
        if (!g_ptr_array_find_with_equal_func(mounts, entry, has_same_daemon, &earlier))
            g_ptr_array_add(mounts, entry);
        else if (!yolo_mount_is_visible(mounts->pdata[earlier]))
            mounts->pdata[earlier] = entry;
    }
    return mounts;
}
