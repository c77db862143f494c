#include "parcel.h"

#include "base/error.h"
#include "base/io.h"
#include "control/mounts.h"
#include "image/replace.h"
#include "ownership.h"
#include "stored_image.h"

#include <fcntl.h>

enum {
    PIECE_SIZE = 1 << 20
};

void
yolo_parcel_clear(YoloParcel *parcel)
{
    yolo_image_free(parcel->image);
    g_free(parcel->digest);
}

bool
yolo_parcel_take(YoloParcel *parcel, YoloImage *image, GError **error)
{
    YoloDigest digest;

    parcel->image = image;
    if (!image || !yolo_image_scan(image, NULL, NULL, &digest, error))
        return false;

    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < sizeof digest.bytes; i++)
        g_string_append_printf(text, "%02x", digest.bytes[i]);
    parcel->digest = g_string_free(text, FALSE);
    return true;
}

bool
yolo_parcel_open(YoloParcel *parcel, int dir_fd, const char *path, GError **error)
{
    YoloImage *image =
        dir_fd == AT_FDCWD ? yolo_open_original(path, error) : yolo_image_open(dir_fd, path, error);

    return yolo_parcel_take(parcel, image, error);
}

static bool
copy(void *context, int fd, GError **error)
{
    const YoloParcel *parcel = context;
    g_autoptr(GChecksum) sha256 = g_checksum_new(G_CHECKSUM_SHA256);
    g_autofree uint8_t *piece = g_malloc(PIECE_SIZE);

    for (uint64_t at = 0; at < yolo_image_file_size(parcel->image); at += PIECE_SIZE) {
        ssize_t count = yolo_pread_all(yolo_image_fd(parcel->image), piece, PIECE_SIZE, at);

        if (count < 0)
            return yolo_fail_errno(error, "cannot read the original");
        if (!yolo_pwrite_all(fd, piece, (size_t)count, at))
            return yolo_fail_errno(error, "cannot write");
        g_checksum_update(sha256, piece, count);
    }
    return g_str_equal(g_checksum_get_string(sha256), parcel->digest) ||
           yolo_fail(error, "the original changed while it was being copied; try again");
}

bool
yolo_parcel_deliver(const YoloParcel *parcel, const char *directory, const char *file,
                    bool *changed, GError **error)
{
    g_auto(YoloFd) fd = yolo_open_destination(directory, error);
    g_auto(YoloParcel) present = {0};

    if (fd < 0)
        return false;
    *changed =
        !yolo_parcel_open(&present, fd, file, NULL) || !g_str_equal(present.digest, parcel->digest);
    if (!*changed || yolo_replace_file(fd, file, copy, (void *)parcel, error))
        return true;
    g_prefix_error(error, "%s/%s: ", directory, file);
    return false;
}

char *
yolo_parcel_find_store(const char *path, bool is_store, GError **error)
{
    YoloMount mount;
    bool mounted = yolo_mount_find(path, &mount, NULL);

    if (is_store && !mounted)
        return g_strdup(path);
    if (is_store || !mounted) {
        yolo_fail(error,
                  is_store ? "%s is a yolofs mount; leave out --store"
                           : "%s is not a yolofs mount; mount it, or add --store if it is a store",
                  path);
        return NULL;
    }
    return yolo_store_of_mount(path, error);
}
