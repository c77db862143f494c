/*
 * Keeping the source's access times as they are under `ro`, `noatime` and `nodiratime`. The kernel
 * tells a daemon of none of these, and a remount can change them, so they are read from the mount
 * table whenever that has changed. One lock guards what is known of them.
 */
#pragma once

#include "fs/core/private.h"

YoloAtime *yolo_atime_new(YoloFs *fs);

/* Whether reading a file of this type through the mount must not update its atime. */
bool yolo_atime_is_off(YoloFs *fs, mode_t type);

/*
 * For reads that O_NOATIME cannot cover: opens the file behind `fd` again, on a detached bind mount
 * with `noatime`. Returns -1 if there is no need for that, or no right.
 */
int yolo_atime_shield(YoloFs *fs, int fd, int flags);
