/* Copies a file's recorded blocks into the kernel's page cache. pages.h decides when. */
#pragma once

#include "fs/core/private.h"

typedef struct {
    uint64_t start;
    uint64_t end;
} YoloRange;

/* Leaves out `held`, whose pages the kernel has locked for a request that waits for this call. */
void yolo_prefill_map(YoloFs *fs, uint64_t node_id, const YoloMap *map, YoloRange held);

/* Prefills the last byte of the file that `fd` reads, which raises the size that the kernel has. */
void yolo_prefill_end(YoloFs *fs, uint64_t node_id, int fd);
