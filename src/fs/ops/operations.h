/*
 * The FUSE operations, one file per family. Each may block, replies before it returns, and must be
 * harmless when it is run a second time after a crash.
 */
#pragma once

#include "fs/core/nodes.h"
#include "fs/core/requests.h"

void yolo_add_attribute_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_directory_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_ioctl_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_lock_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_name_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_open_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_read_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_write_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_xattr_operations(struct fuse_lowlevel_ops *operations);

/* Whether this is a replay, and `name` is what its first run made. */
bool yolo_replay_made(fuse_req_t req, const YoloNodeRef *parent, const char *name, mode_t type);

/*
 * Returns the slowest thing that a read needs. If that is RAM, it has also answered the read, from
 * the same map, so that an invalidation in between cannot make the caller wait for the source.
 */
YoloNeed yolo_read_try_from_ram(YoloFs *fs, YoloFuseRequest *request);
