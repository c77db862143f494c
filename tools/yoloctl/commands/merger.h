/* Merges several boot images into one. Needs no source, and keeps only a few frames in memory. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct YoloMerger YoloMerger;

YoloMerger *yolo_merger_new(void);
void yolo_merger_free(YoloMerger *merger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloMerger, yolo_merger_free)

/* Fails if this image and an earlier one disagree about a file's size or a block's bytes. */
bool yolo_merger_add(YoloMerger *merger, const char *path, GError **error);

/* Blocks come in the order in which the images were added. `name` may be an input's file. */
bool yolo_merger_write(YoloMerger *merger, int directory, const char *name, GError **error);
