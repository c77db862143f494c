/*
 * The kernel's page cache. It is kept across opens while the file stays the same, and a file's
 * recorded blocks are pushed into it for buffered readers: otherwise readahead would join them to
 * unrecorded ones, and the whole request would wait for the disk.
 *
 * A push overwrites what the kernel has, dirty pages too, so pushes and writers exclude each
 * other. Pushing and emptying wait for pending misses, so a node is marked busy for them instead
 * of the lock being held.
 */
#pragma once

#include "fs/nodes.h"

YoloPages *yolo_pages_new(YoloFs *fs);

/* Keeps what a predecessor knew for certain. Its handles are then counted anew. */
void yolo_pages_take_over(YoloNodePages *pages);

/* A writable handle counts as a writer, whether or not it writes. */
void yolo_pages_add_handle(YoloFs *fs, const YoloHandle *handle);
void yolo_pages_remove_handle(YoloFs *fs, YoloHandle *handle);

bool yolo_pages_has_writers(YoloFs *fs, const YoloNode *node);

/* Brackets a change that comes without a handle. */
void yolo_pages_begin_write(YoloFs *fs, YoloNode *node);
void yolo_pages_end_write(YoloFs *fs, YoloNode *node);

/* Readies the cache for a new handle on this version. Returns whether the kernel may keep it. */
bool yolo_pages_open(YoloFs *fs, YoloHandle *handle, const YoloFingerprint *seen);

/* Notes a read. With `hit`, a buffered reader had to ask for blocks of that map, so it is pushed.
 */
void yolo_pages_note_read(YoloFs *fs, YoloHandle *handle, const YoloMap *hit, uint64_t offset);

/* Makes sure that every later read of the node's present contents reaches the daemon once. */
void yolo_pages_drop(YoloFs *fs, YoloNode *node);
