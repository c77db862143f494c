#include "base/mounts.h"

#include "base/error.h"
#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

bool
yolo_device_at(const char *path, uint64_t *device, bool *is_root)
{
    struct statx status;

    /* FUSE answers a statx that asks for nothing by itself, and to any user. */
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0)
        return false;
    *device = makedev(status.stx_dev_major, status.stx_dev_minor);
    *is_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return true;
}

char *
yolo_resolve_new(const char *path)
{
    g_autofree char *head = g_strdup(path);
    char *resolved;

    while (!(resolved = yolo_resolve(*head ? head : *path == '/' ? "/" : ".")) && *head)
        *(strrchr(head, '/') ? strrchr(head, '/') : head) = '\0';

    const char *rest = path + strlen(head);
    char *whole = g_canonicalize_filename(rest + strspn(rest, "/"), resolved ? resolved : "/");
    g_free(resolved);
    return whole;
}

static void
entry_free(YoloMountEntry *entry)
{
    g_free(entry->root);
    g_free(entry->path);
    g_strfreev(entry->mount_options);
    g_free(entry->tags);
    g_free(entry->type);
    g_free(entry->source);
    g_strfreev(entry->options);
    g_free(entry);
}

/* A comma within a value is escaped, except that SELinux puts quotes around such a context. */
static GStrv
split_options(char *text)
{
    g_autoptr(GStrvBuilder) options = g_strv_builder_new();

    while (text) {
        char *value = text + strcspn(text, "=,");
        bool quoted = g_str_has_prefix(value, "=\"") && value - text >= 7 &&
                      g_str_has_prefix(value - 7, "context");
        char *closing = quoted ? strchr(value + 2, '"') : NULL;
        char *comma = strchr(closing ? closing : value, ',');

        if (comma)
            *comma = '\0';

        g_autofree char *option = g_strcompress(text);
        g_strv_builder_add(options, option);
        text = comma ? comma + 1 : NULL;
    }
    return g_strv_builder_end(options);
}

/* A line is: id, parent, device, root, mountpoint, options, tags..., "-", type, source, options. */
static YoloMountEntry *
parse_entry(char *line)
{
    char *separator = strstr(line, " - ");

    if (!separator)
        return NULL;
    *separator = '\0';

    g_auto(GStrv) mount = g_strsplit(line, " ", 7);
    g_auto(GStrv) filesystem = g_strsplit(separator + strlen(" - "), " ", 3);
    if (g_strv_length(mount) < 6 || g_strv_length(filesystem) < 3)
        return NULL;

    char *colon;
    uint64_t high = g_ascii_strtoull(mount[2], &colon, 10);
    YoloMountEntry entry = {
        .id = g_ascii_strtoull(mount[0], NULL, 10),
        .parent = g_ascii_strtoull(mount[1], NULL, 10),
        .device = makedev(high, g_ascii_strtoull(colon + (*colon == ':'), NULL, 10)),
        .root = g_strcompress(mount[3]),
        .path = g_strcompress(mount[4]),
        .mount_options = split_options(mount[5]),
        .tags = g_strdup(mount[6] ? mount[6] : ""),
        .type = g_strcompress(filesystem[0]),
        .source = g_strcompress(filesystem[1]),
        .options = split_options(filesystem[2]),
    };
    return g_memdup2(&entry, sizeof entry);
}

GPtrArray *
yolo_mount_table_parse(char *text)
{
    GPtrArray *table = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free);

    while (text) {
        YoloMountEntry *entry = parse_entry(strsep(&text, "\n"));

        if (entry)
            g_ptr_array_add(table, entry);
    }
    return table;
}

GPtrArray *
yolo_mount_table(GError **error)
{
    g_autofree char *text = NULL;

    if (!g_file_get_contents("/proc/self/mountinfo", &text, NULL, error))
        return NULL;
    return yolo_mount_table_parse(text);
}

bool
yolo_mount_is_visible(const YoloMountEntry *entry)
{
    uint64_t device;
    bool is_root;

    return yolo_device_at(entry->path, &device, &is_root) && is_root && device == entry->device;
}

bool
yolo_mount_of(const YoloMountEntry *entry, YoloMount *mount)
{
    if (!g_str_equal(entry->type, "fuse.yolofs"))
        return false;
    *mount = (YoloMount){.device = entry->device};
    for (char **option = entry->options; *option; option++) {
        if (g_str_has_prefix(*option, "user_id="))
            mount->owner = (uid_t)g_ascii_strtoull(*option + strlen("user_id="), NULL, 10);
    }
    return true;
}

static bool
find_exactly(const char *path, YoloMount *mount, GError **error)
{
    uint64_t device;
    bool is_root;

    if (!yolo_device_at(path, &device, &is_root))
        return yolo_fail_errno(error, "cannot find the mountpoint %s", path);

    g_autoptr(GPtrArray) table = yolo_mount_table(error);
    if (!table)
        return false;
    for (guint i = 0; i < table->len; i++) {
        const YoloMountEntry *entry = table->pdata[i];

        if (entry->device == device && yolo_mount_of(entry, mount))
            return is_root ||
                   yolo_fail(error, "%s is inside a yolofs mount; give its mountpoint", path);
    }
    return yolo_fail(error, "%s is not a yolofs mount; mount one with: yolofs SOURCE %s", path,
                     path);
}

bool
yolo_mount_find(const char *path, YoloMount *mount, GError **error)
{
    if (find_exactly(path, mount, error))
        return true;

    /* A working directory from before a mount in place is still the source's. */
    g_autofree char *resolved = yolo_resolve(path);
    if (resolved && find_exactly(resolved, mount, NULL)) {
        g_clear_error(error);
        yolo_fail(error, "the working directory is from before the mount; cd %s again", resolved);
    }
    return false;
}
