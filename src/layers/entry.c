#include "layers/entry.h"

#include "base/io.h"

#include <dirent.h>
#include <linux/limits.h>
#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    MAX_LISTING = 1 << 20,
    LISTING_PIECE = 32 << 10,
};

static YoloEntry *
entry_new(const struct statx *status)
{
    YoloEntry *entry = g_new(YoloEntry, 1);

    *entry = (YoloEntry){.references = 1, .status = *status};
    return entry;
}

YoloEntry *
yolo_entry_ref(YoloEntry *entry)
{
    entry->references++;
    return entry;
}

void
yolo_entry_unref(YoloEntry *entry)
{
    if (--entry->references > 0)
        return;
    g_free(entry->target);
    g_clear_pointer(&entry->xattrs, g_hash_table_unref);
    g_clear_pointer(&entry->listed, g_hash_table_unref);
    g_bytes_unref(entry->xattr_names);
    g_bytes_unref(entry->listing);
    g_free(entry);
}

static void
read_xattrs(YoloEntry *entry, int fd)
{
    YoloFdPath path = yolo_fd_path(fd);
    g_autofree char *names = g_malloc(XATTR_LIST_MAX);
    g_autofree char *value = g_malloc(XATTR_SIZE_MAX);
    ssize_t length = listxattr(path.text, names, XATTR_LIST_MAX);

    if (length < 0)
        return;
    if (length > 0)
        entry->xattrs =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = getxattr(path.text, name, value, XATTR_SIZE_MAX);

        if (size < 0)
            return;
        g_hash_table_insert(entry->xattrs, g_strdup(name), g_bytes_new(value, (size_t)size));
    }
    entry->xattr_names = g_bytes_new(names, (size_t)length);
}

static void
keep_listing(YoloEntry *entry, const void *bytes, size_t size)
{
    entry->listing = g_bytes_new(bytes, size);
    entry->listed = g_hash_table_new(g_str_hash, g_str_equal);

    const char *kept = g_bytes_get_data(entry->listing, NULL);
    for (size_t at = 0; at < size;) {
        const struct dirent64 *found = (const struct dirent64 *)(kept + at);

        g_hash_table_add(entry->listed, (char *)found->d_name);
        at += found->d_reclen;
    }
}

static void
read_listing(YoloEntry *entry, int fd)
{
    g_autoptr(GByteArray) listing = g_byte_array_new();
    g_autofree uint8_t *piece = g_malloc0(LISTING_PIECE);
    ssize_t count;

    while ((count = getdents64(fd, piece, LISTING_PIECE)) > 0 && listing->len < MAX_LISTING)
        g_byte_array_append(listing, piece, (guint)count);
    if (count == 0)
        keep_listing(entry, listing->data, listing->len);
}

YoloEntry *
yolo_entry_read(int root_fd, const char *path)
{
    g_auto(YoloFd) fd = yolo_open_beneath(root_fd, path);
    struct statx status;

    if (fd < 0 || yolo_stat(fd, "", &status) < 0)
        return NULL;

    YoloEntry *entry = entry_new(&status);
    read_xattrs(entry, fd);
    if (S_ISLNK(status.stx_mode)) {
        char target[PATH_MAX];
        ssize_t length = readlinkat(fd, "", target, sizeof target);

        entry->target = length < 0 ? NULL : g_strndup(target, (size_t)length);
    } else if (S_ISDIR(status.stx_mode) || S_ISREG(status.stx_mode)) {
        g_auto(YoloFd) opened = yolo_reopen_unnoticed(fd);

        if (S_ISDIR(status.stx_mode))
            read_listing(entry, opened);
        else
            entry->dense = lseek(opened, 0, SEEK_HOLE) == (off_t)status.stx_size;
    }
    return entry;
}

YoloEntry *
yolo_entry_new_empty(const struct statx *status)
{
    YoloEntry *entry = entry_new(status);

    entry->xattr_names = g_bytes_new(NULL, 0);
    keep_listing(entry, NULL, 0);
    return entry;
}

bool
yolo_entry_xattr(const YoloEntry *entry, const char *name, GBytes **value)
{
    *value = entry->xattrs ? g_hash_table_lookup(entry->xattrs, name) : NULL;

    /* For other names, only the source knows which error to give. */
    return entry->xattr_names && (*value || g_str_has_prefix(name, XATTR_USER_PREFIX) ||
                                  g_str_has_prefix(name, XATTR_TRUSTED_PREFIX) ||
                                  g_str_has_prefix(name, XATTR_SECURITY_PREFIX) ||
                                  g_str_equal(name, XATTR_NAME_POSIX_ACL_ACCESS) ||
                                  g_str_equal(name, XATTR_NAME_POSIX_ACL_DEFAULT));
}
