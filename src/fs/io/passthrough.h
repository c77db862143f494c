/*
 * Kernel passthrough, by which a handle's reads and writes go straight to the source file.
 *
 * The kernel wants all handles of a node to have one backing file, or none to have any, and fails
 * the open with EIO otherwise. So a node's first handle decides, until its last is released. A
 * later one that the daemon has to see gets the backing file together with direct_io: its reads
 * and writes come here, past the page cache, and only its mappings go to the source.
 *
 * One lock guards the list of open nodes and every handle's `backing`.
 */
#pragma once

#include "fs/core/nodes.h"

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
#define YOLO_HAS_PASSTHROUGH true
#else
#define YOLO_HAS_PASSTHROUGH false
#endif

/* Call it before the handles are attached, and then one of the next two for each of those. */
YoloPassthrough *yolo_passthrough_new(YoloFsState *state);
void yolo_passthrough_keep(YoloFs *fs, YoloHandle *handle);
void yolo_passthrough_discard(YoloFs *fs, const YoloHandle *handle);

/* Asks the kernel for it, if the mount was made for it. */
void yolo_passthrough_negotiate(YoloFs *fs, struct fuse_conn_info *connection);

/* Whether the kernel has agreed. It then leaves the clearing of setuid bits to the daemon. */
bool yolo_passthrough_is_on(const YoloFs *fs);

/*
 * Gives a new handle its `backing`, if it is to have one, and fills `info` in for that. With
 * `observed` its reads have to reach the daemon. Returns 0 or -errno.
 */
int yolo_passthrough_open(fuse_req_t req, YoloHandle *handle, const YoloFingerprint *seen,
                          bool observed, struct fuse_file_info *info);
void yolo_passthrough_close(fuse_req_t req, YoloHandle *handle);

/*
 * sendfile() and splice() fill the page cache in spite of direct_io, and a write that goes past the
 * daemon would leave those pages stale. Answer such a read with EINVAL, at which callers use
 * read().
 */
bool yolo_passthrough_refuses_read(YoloFs *fs, YoloHandle *handle,
                                   const struct fuse_file_info *info);

/* How many handles' reads go past the daemon, of the nodes that `wanted` accepts, or of all. */
unsigned yolo_passthrough_count(YoloFs *fs, bool (*wanted)(YoloFs *fs, const YoloNode *node));
