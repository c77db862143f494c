#include "chain.h"

#include "base/error.h"
#include "base/io.h"
#include "qemu_img.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* QEMU holds a lock on this byte of an image for as long as it may write to it. */
#define WRITER_LOCK_BYTE 101

/* How much of a file QEMU looks at to guess its format. */
#define PROBE_SIZE 512

static void
file_clear(void *file)
{
    g_free(((YoloDiskFile *)file)->path);
}

static void
link_free(void *data)
{
    YoloLink *link = data;

    file_clear(&link->file);
    file_clear(&link->data);
    g_array_unref(link->extents);
    g_free(link->format);
    g_free(link->backing);
    g_free(link->backing_format);
    g_free(link);
}

GPtrArray *
yolo_chain_new(void)
{
    return g_ptr_array_new_with_free_func(link_free);
}

GStrv
yolo_chain_allowed(const char *source, const char *mountpoint, char **given, GError **error)
{
    g_autoptr(GStrvBuilder) allowed = g_strv_builder_new();

    g_strv_builder_add_many(allowed, source, mountpoint, NULL);
    for (char **path = given; path && *path; path++) {
        g_autofree char *resolved = realpath(*path, NULL);

        if (!resolved) {
            yolo_fail_errno(error, "--allow %s", *path);
            return NULL;
        }
        g_strv_builder_add(allowed, resolved);
    }
    return g_strv_builder_end(allowed);
}

/* QEMU would refuse such an image too, but without saying what to do. */
static bool
is_being_written(const char *path)
{
    g_auto(YoloFd) fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK, .l_start = WRITER_LOCK_BYTE, .l_len = 1};

    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool
is_allowed(const char *path, GStrv allowed)
{
    while (*allowed && !yolo_path_beneath(path, *allowed))
        allowed++;
    return *allowed != NULL;
}

/* `named_by` is the image whose header gave the path, or NULL if the operator did. */
static bool
find_file(YoloDiskFile *file, const char *role, const char *path, const char *named_by,
          GStrv allowed, GError **error)
{
    struct stat status;

    file->path = realpath(path, NULL);
    if (!file->path && named_by && strstr(path, "\uFFFD"))
        return yolo_fail(error,
                         "qemu-img cannot tell the %s %s, whose name is not UTF-8; give that file "
                         "with --disk",
                         role, path);
    if (!file->path || stat(file->path, &status) < 0)
        return yolo_fail_errno(error, "cannot find the %s %s", role, path);
    if (named_by && !is_allowed(file->path, allowed))
        return yolo_fail(error,
                         "%s names the %s %s, which is outside the source; if you trust that "
                         "header, name the file or its directory with --allow",
                         named_by, role, file->path);
    if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
        return yolo_fail(error, "%s is neither a file nor a block device; give a disk image", path);
    if (is_being_written(file->path))
        return yolo_fail(
            error, "%s is in use; shut its guest down, or give its backing file with --disk", path);
    file->is_device = S_ISBLK(status.st_mode);
    return true;
}

/* VMDK is the one format for which qemu-img info opens the files that a header names. */
static bool
check_safe_to_probe(const char *path, GError **error)
{
    g_auto(YoloFd) fd = open(path, O_RDONLY | O_CLOEXEC);
    char head[PROBE_SIZE] = "";

    if (fd < 0 || yolo_pread_all(fd, head, sizeof head, 0) < 0)
        return yolo_fail_errno(error, "cannot read %s", path);
    if (memcmp(head, "KDMV", 4) != 0 && memcmp(head, "COWD", 4) != 0 &&
        !memmem(head, sizeof head, "version=", strlen("version=")))
        return true;
    return yolo_fail(error, "%s begins like a VMDK image; give its format, vmdk or raw", path);
}

static const char *
text(JsonObject *object, const char *key)
{
    return object ? json_object_get_string_member_with_default(object, key, NULL) : NULL;
}

static JsonObject *
part(JsonObject *object, const char *key)
{
    return object && json_object_has_member(object, key)
               ? json_object_get_object_member(object, key)
               : NULL;
}

/* qemu-img replaces bytes that are not UTF-8, so the directory is not taken from its answer. */
static char *
beside(const char *image, const char *name)
{
    g_autofree char *directory = g_path_get_dirname(image);

    return !name || g_path_is_absolute(name) ? g_strdup(name)
                                             : g_build_filename(directory, name, NULL);
}

static bool
find_extents(YoloLink *link, JsonObject *details, GStrv allowed, GError **error)
{
    JsonArray *extents = details && json_object_has_member(details, "extents")
                             ? json_object_get_array_member(details, "extents")
                             : NULL;

    for (guint i = 0; extents && i < json_array_get_length(extents); i++) {
        const char *path = text(json_array_get_object_element(extents, i), "filename");

        if (!path || g_str_equal(path, link->file.path))
            continue;
        g_array_set_size(link->extents, link->extents->len + 1);
        if (!find_file(&g_array_index(link->extents, YoloDiskFile, link->extents->len - 1),
                       "extent", path, link->file.path, allowed, error))
            return false;
    }
    return true;
}

static bool
read_header(YoloLink *link, const YoloLinkSpec *spec, GStrv allowed, GError **error)
{
    g_autoptr(JsonObject) info = yolo_qemu_img_info(link, error);

    if (!info)
        return false;
    if (!link->format)
        link->format = g_strdup(text(info, "format"));
    link->size = (uint64_t)json_object_get_int_member_with_default(info, "virtual-size", 0);

    /* QEMU resolves a relative name against the image's path as given, not its real path. */
    link->backing = beside(spec->path, text(info, "backing-filename"));
    link->backing_format = g_strdup(text(info, "backing-filename-format"));

    JsonObject *details = part(part(info, "format-specific"), "data");
    g_autofree char *data = beside(spec->path, text(details, "data-file"));
    if (data && !link->data.path &&
        !find_file(&link->data, "data file", data, link->file.path, allowed, error))
        return false;
    return find_extents(link, details, allowed, error);
}

static bool
add_link(GPtrArray *chain, const YoloLinkSpec *spec, const char *named_by, GStrv allowed,
         GError **error)
{
    YoloLink *link = g_new0(YoloLink, 1);

    link->slice = spec->slice;
    link->format =
        g_strdup(!spec->format && g_str_has_suffix(spec->path, ".raw") ? "raw" : spec->format);
    link->extents = g_array_new(FALSE, TRUE, sizeof(YoloDiskFile));
    g_array_set_clear_func(link->extents, file_clear);
    g_ptr_array_add(chain, link);
    if (!find_file(&link->file, chain->len > 1 ? "backing file" : "disk", spec->path, named_by,
                   allowed, error) ||
        (spec->data_file &&
         !find_file(&link->data, "data file", spec->data_file, NULL, allowed, error)))
        return false;
    for (guint i = 0; i + 1 < chain->len; i++) {
        const YoloLink *above = chain->pdata[i];

        if (g_str_equal(above->file.path, link->file.path) &&
            above->slice.offset == link->slice.offset)
            return yolo_fail(error, "%s is its own backing file; fix it with qemu-img rebase -u",
                             link->file.path);
    }
    return (link->format || check_safe_to_probe(link->file.path, error)) &&
           read_header(link, spec, allowed, error);
}

bool
yolo_chain_add(GPtrArray *chain, const YoloLinkSpec *spec, GStrv allowed, GError **error)
{
    return add_link(chain, spec, NULL, allowed, error);
}

bool
yolo_chain_complete(GPtrArray *chain, GStrv allowed, GError **error)
{
    for (const YoloLink *last; (last = chain->pdata[chain->len - 1])->backing;) {
        YoloLinkSpec spec = {.path = last->backing, .format = last->backing_format};

        if (!add_link(chain, &spec, last->file.path, allowed, error))
            return false;

        /* As libvirt does: a guest could have written that header into a raw file. */
        if (!last->backing_format && ((YoloLink *)chain->pdata[chain->len - 1])->backing)
            return yolo_fail(error,
                             "%s does not give its backing file's format; set it with "
                             "qemu-img rebase -u -F",
                             last->file.path);
    }
    return true;
}

static void
route_file(YoloDiskFile *file, const char *source, const char *mountpoint, GPtrArray *served)
{
    const char *relative = yolo_path_beneath(file->path, mountpoint);

    if (!relative)
        relative = yolo_path_beneath(file->path, source);
    if (!relative)
        return;
    g_ptr_array_add(served, g_strdup(relative));

    char *routed = g_build_filename(mountpoint, relative, NULL);
    g_free(file->path);
    file->path = routed;
}

void
yolo_chain_route(GPtrArray *chain, const char *source, const char *mountpoint, GPtrArray *served)
{
    for (guint i = 0; i < chain->len; i++) {
        YoloLink *link = chain->pdata[i];

        route_file(&link->file, source, mountpoint, served);
        if (link->data.path)
            route_file(&link->data, source, mountpoint, served);
        for (guint nth = 0; nth < link->extents->len; nth++)
            route_file(&g_array_index(link->extents, YoloDiskFile, nth), source, mountpoint,
                       served);
    }
}
