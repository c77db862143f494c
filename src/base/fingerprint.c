#include "base/fingerprint.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/sysmacros.h>

int
yolo_stat(int fd, const char *name, struct statx *status)
{
    unsigned mask = STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID | STATX_DIOALIGN;

    /* Only network filesystems heed FORCE_SYNC; they would answer from a cache without it. */
    int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC;

    return statx(fd, name, flags, mask, status) < 0 ? -errno : 0;
}

static uint64_t
nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

YoloFingerprint
yolo_fingerprint_of(const struct statx *status)
{
    return (YoloFingerprint){
        .device = makedev(status->stx_dev_major, status->stx_dev_minor),
        .inode = status->stx_ino,
        .birth = status->stx_mask & STATX_BTIME ? nanoseconds(status->stx_btime) : 0,
        .size = status->stx_size,
        .modified = nanoseconds(status->stx_mtime),
        .changed = nanoseconds(status->stx_ctime),
    };
}

bool
yolo_fingerprint_take(int fd, YoloFingerprint *fingerprint)
{
    struct statx status;

    if (yolo_stat(fd, "", &status) < 0)
        return false;
    *fingerprint = yolo_fingerprint_of(&status);
    return true;
}

bool
yolo_fingerprint_equal(const YoloFingerprint *a, const YoloFingerprint *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

bool
yolo_fingerprint_same_file(const YoloFingerprint *a, const YoloFingerprint *b)
{
    return a->device == b->device && a->inode == b->inode;
}

bool
yolo_fingerprint_same_data(const YoloFingerprint *a, const YoloFingerprint *b)
{
    return memcmp(a, b, offsetof(YoloFingerprint, changed)) == 0;
}
