/* Where files and directories lie on their disk. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    uint64_t start;
    uint64_t end;
} YoloByteRange;

/* Sorts an array of ranges, and joins those that touch. */
void yolo_ranges_join(GArray *ranges);

/* The ranges of the device that hold the first `length` bytes of the file or directory. */
GArray *yolo_extents_of(int fd, uint64_t length);

/* Those that hold its extended attributes, which may be a part of its inode. */
GArray *yolo_extents_of_xattrs(int fd);

/* The block device beneath `fd`, open for reading, if that is on ext4; or else -1. */
int yolo_extents_open_ext4_device(int fd);
