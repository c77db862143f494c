/*
 * Keeps root from harming, or being misled by, another user's store. A boot image has mode 0600, so
 * that user's daemon could not read root's copy; and that user can put links in the store.
 */
#pragma once

#include "image/reader.h"

#include <sys/types.h>

/* Fails unless the daemon of `path`, which runs as `user`, could read a file that we write. */
bool yolo_check_daemon_user(const char *path, uid_t user, GError **error);

/* An O_PATH descriptor of a directory to write a boot image into, or -1. */
int yolo_open_destination(const char *directory, GError **error);

/* Opens a boot image, unless another user's link leads from `path` to a file that is not theirs. */
YoloImage *yolo_open_original(const char *path, GError **error);
