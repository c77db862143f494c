/*
 * The FUSE operations, one file per family. Each may block, replies before it returns, and must be
 * harmless when it is run a second time after a crash.
 */
#pragma once

#include "fs/nodes.h"

#include <errno.h>

void yolo_add_attribute_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_directory_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_ioctl_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_lock_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_name_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_open_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_read_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_write_operations(struct fuse_lowlevel_ops *operations);
void yolo_add_xattr_operations(struct fuse_lowlevel_ops *operations);

/* A system call's result, with a failure as -errno. */
static inline int
yolo_result(int result)
{
    return result < 0 ? -errno : result;
}

/* The inode number that the mount shows for this node, or for an entry of this directory. */
uint64_t yolo_inode_number(YoloFs *fs, const YoloNode *node, uint64_t inode);

/*
 * Attributes for the kernel. Whatever the kernel is told of a file passes through here, so a
 * changed file has stopped being served by the time that the kernel acts on its new size.
 */
struct stat yolo_attributes(YoloFs *fs, const struct statx *status);

/* The same for a layer's metadata in RAM, which was checked when it was read. */
struct stat yolo_known_attributes(YoloFs *fs, const struct statx *status);

/* Says for how long the entry may be cached: outside layers, not at all. */
void yolo_finish_entry(YoloFs *fs, struct fuse_entry_param *entry);

/* Looks `name` up and counts that. */
int yolo_look_up_entry(YoloFs *fs, const YoloNodeRef *parent, const char *name,
                       struct fuse_entry_param *entry);

/* Whether this is a replay, and `name` is what its first run made. */
bool yolo_replay_made(fuse_req_t req, const YoloNodeRef *parent, const char *name, mode_t type);

YoloNeed yolo_read_need(YoloFs *fs, const struct fuse_read_in *read);
