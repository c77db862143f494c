/*
 * Tells boots from other readers, for learning. Each open of a large file is traced for a time,
 * and counts as a boot if its reads were scattered and the file was not written.
 */
#pragma once

#include "fs/fs.h"

typedef struct {
    char *path;
    YoloTrace *trace;
    int64_t opened_at;
    bool direct; /* so the trace is whole; a buffered reader's lacks what the kernel had cached */
    uint64_t miss_bytes;
} YoloBoot;

/* The boots that have ended since the last call. The array frees them. */
GPtrArray *yolo_watches_take_boots(YoloFs *fs);

/* The opens that look like boots so far. */
unsigned yolo_watches_count(YoloFs *fs);

/* For the rest of the filesystem. One lock guards all watches. */

typedef struct YoloWatches YoloWatches;

YoloWatches *yolo_watches_new(void);

/* For an open that may be a boot. Must come before yolo_pages_open(). */
void yolo_watch_begin(YoloFs *fs, YoloHandle *handle, const struct statx *status);
void yolo_watch_note_read(YoloFs *fs, YoloHandle *handle, uint64_t offset, uint64_t length,
                          uint64_t missed);
void yolo_watch_end(YoloFs *fs, YoloHandle *handle);
