/*
 * The kernel's readahead joins recorded blocks to unrecorded ones, and a request is answered whole,
 * so its hits would wait for the disk. Such a request is failed instead. The kernel reports no
 * error of a readahead: it asks again for just the page that the reader needs. Readahead that
 * runs on past the recorded blocks is failed too, until the reader does miss.
 *
 * That second request must not fail. A kernel with large folios may ask for several pages in it,
 * so the unrecorded pages of each failed request are noted, and no request that may be for a folio
 * of those fails until the kernel has got the page or has dropped it.
 *
 * One lock guards those notes, and is not held across I/O.
 */
#pragma once

#include "fs/core/private.h"

typedef struct YoloReadahead YoloReadahead;

YoloReadahead *yolo_readahead_new(void);

/* Whether this read for the page cache would be failed. */
bool yolo_readahead_is_unwanted(YoloFs *fs, const YoloHandle *handle, const YoloMap *map,
                                uint64_t offset, uint64_t size);

/* The same, but the caller does fail it. */
bool yolo_readahead_refuse(YoloFs *fs, const YoloHandle *handle, const YoloMap *map,
                           uint64_t offset, uint64_t size);

/* The kernel has got these bytes. */
void yolo_readahead_note_answer(YoloFs *fs, YoloNode *node, uint64_t offset, uint64_t size);

/* Has the kernel drop the pages that it never got. Waits for pending reads of them. */
void yolo_readahead_sweep(YoloFs *fs, YoloNode *node);
