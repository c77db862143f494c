#include "base/listing.h"

#include "base/io.h"

#include <sys/stat.h>

YoloListing *
yolo_listing_open(int source_fd, const char *path)
{
    g_auto(YoloFd) found = yolo_open_beneath(source_fd, path);
    struct stat status;

    if (found < 0 || fstat(found, &status) < 0 || !S_ISDIR(status.st_mode))
        return NULL;

    int fd = yolo_reopen_unnoticed(found);
    YoloListing *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        yolo_close(&fd);
    return listing;
}

const struct dirent *
yolo_listing_next(YoloListing *listing)
{
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!g_str_equal(entry->d_name, ".") && !g_str_equal(entry->d_name, ".."))
            return entry;
    }
    return NULL;
}
