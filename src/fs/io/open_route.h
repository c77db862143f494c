/* Decides how a new handle is read: from the page cache, by the daemon, or by passthrough. */
#pragma once

#include "fs/core/nodes.h"

/* Also tells the cache and learning of the open. Fills `info` in, and returns 0 or -errno. */
int yolo_open_route(fuse_req_t req, YoloHandle *handle, const struct statx *status,
                    struct fuse_file_info *info);
