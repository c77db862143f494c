/* Copies a file's recorded blocks into the kernel's page cache. pages.h decides when. */
#pragma once

#include "fs/private.h"

void yolo_push_map(YoloFs *fs, uint64_t node_id, const YoloMap *map);
