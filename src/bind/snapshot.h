/* Turns a trace into a boot image: reads its blocks from the source, and binds them on the way. */
#pragma once

#include "store/binding.h"

typedef struct {
    YoloTrace *trace; /* what was written: the given trace, less what the source no longer has */
    YoloDigest digest;

    /* One per file of that trace with blocks, with no epoch yet; NULL where it was not stable. */
    GPtrArray *bindings;
} YoloSnapshot;

/* Lines about files that had to be left out are added to `notes`. */
YoloSnapshot *yolo_snapshot_write(int source_fd, const YoloTrace *trace, const char *store,
                                  const char *name, GPtrArray *notes, GError **error);
void yolo_snapshot_free(YoloSnapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloSnapshot, yolo_snapshot_free)
