/*
 * Reads from the kernel's page cache never reach the daemon, so nothing would tell a buffered or
 * mapped reader of a change behind the mount. A thread looks at every open file a few times a
 * second, and empties the cache of those that may have changed.
 */
#pragma once

#include "fs/core/private.h"

void yolo_revalidate_start(YoloFs *fs);

/* Makes readers see every change made before this call. An unchanged file keeps its cache. */
void yolo_revalidate(YoloFs *fs, YoloHandle *handle);
