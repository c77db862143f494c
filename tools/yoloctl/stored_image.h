/* Finds the boot image that a command line names, as MOUNTPOINT NAME or as FILE. */
#pragma once

#include "image/reader.h"

/* The directory in which the daemon of `mountpoint` keeps its boot images. */
char *yolo_store_of_mount(const char *mountpoint, GError **error);

/* Opens NAME.yolo in the mount's store. `path` may be NULL; otherwise it gets the file's path. */
YoloImage *yolo_open_stored_image(const char *mountpoint, const char *name, char **path,
                                  GError **error);

/* Opens the boot image that one or two `arguments` name. `path` is as above. */
YoloImage *yolo_open_named_image(char **arguments, char **path, GError **error);
