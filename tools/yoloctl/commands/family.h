/* Several boot images as one. It works from the images alone, and holds few of their blocks. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct YoloFamily YoloFamily;

YoloFamily *yolo_family_new(void);
void yolo_family_free(YoloFamily *family);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloFamily, yolo_family_free)

/* Fails if the image gives a file another size, or a block other bytes, than an earlier one. */
bool yolo_family_add(YoloFamily *family, const char *path, GError **error);

/* Blocks come in the order in which the images were added. `name` may be one of theirs. */
bool yolo_family_write(YoloFamily *family, int directory, const char *name, GError **error);
