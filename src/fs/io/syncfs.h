/*
 * Making syncfs() on the mount sync the source. A kernel with FUSE_HAS_SYNCFS tells a root daemon
 * of that call. Any other sends no request for it at all, and so only `sync -f` can be served
 * there: it opens its argument just before, and is known by its name.
 *
 * Both functions return 0 or -errno.
 */
#pragma once

#include "fs/core/private.h"

/* Syncs the source's filesystem, and those inside it that the caller may have meant. */
int yolo_syncfs(YoloFs *fs);

/* Syncs the filesystem of a new handle, if `sync -f` is opening it with these flags. */
int yolo_syncfs_at_open(YoloFs *fs, YoloHandle *handle, int flags);
