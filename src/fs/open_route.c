#include "fs/open_route.h"

#include "fs/caller.h"
#include "fs/handles.h"
#include "fs/pages.h"
#include "fs/passthrough.h"
#include "fs/recorder.h"
#include "fs/watch.h"

/* For a smaller file it is not worth finding out who opens it. */
enum {
    SMALLEST_DISK = 192 << 10
};

/* These tools read disk images as a guest would, and boot none. */
static bool
may_boot(int flags, const struct statx *status)
{
    return (flags & O_ACCMODE) != O_WRONLY &&
           (status->stx_size < SMALLEST_DISK ||
            !yolo_caller_is_one_of((const char *[]){"qemu-img", "qemu-nbd", NULL}));
}

/* Returns whether a boot image may have blocks for the file. */
static bool
notice(YoloFs *fs, const YoloNode *node, const YoloFingerprint *seen, int flags, bool booting)
{
    /* A container wants its images as it starts: a library that it opens may be in every one. */
    if (yolo_node_is_gated(fs, node))
        return true;

    g_autofree char *path = yolo_node_path(fs->nodes, node);
    YoloCover cover = path ? yolo_served_notice(fs->served, seen, path, booting) : YOLO_COVER_NONE;

    /* A guest's own raw disk has the size of its base, and its first write would end any hits. */
    return cover == YOLO_COVER_NAMED ||
           (cover == YOLO_COVER_SAME_SIZE && (flags & O_ACCMODE) == O_RDONLY);
}

/* Whether the daemon has to see the handle's reads and writes. */
static bool
is_observed(YoloFs *fs, const YoloHandle *handle, const struct statx *status)
{
    g_autoptr(YoloMap) map = yolo_fs_map(fs, handle->node);

    /* Whether a write clears setgid depends on groups that a backing file knows nothing of. */
    return map || handle->watch || yolo_recorders_cover(fs, handle->node) ||
           (status->stx_mode & S_ISGID && yolo_handle_is_writable(handle));
}

int
yolo_open_route(fuse_req_t req, YoloHandle *handle, const struct statx *status,
                struct fuse_file_info *info)
{
    YoloFs *fs = yolo_fs_of(req);
    YoloFingerprint seen = yolo_fingerprint_of(status);
    bool booting = handle->node->layer || may_boot(info->flags, status);
    bool expected = notice(fs, handle->node, &seen, info->flags, booting);

    if (booting)
        yolo_watch_begin(fs, handle, status);

    int result = yolo_passthrough_open(req, handle, &seen,
                                       expected || is_observed(fs, handle, status), info);
    if (result == 0)
        info->keep_cache = !handle->backing && yolo_pages_open(fs, handle, &seen);
    return result;
}
