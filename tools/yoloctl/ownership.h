/*
 * Checks for when root works on another user's store. A boot image has mode 0600, so that user's
 * daemon could not read a file that root wrote. That user can also plant symbolic links there.
 */
#pragma once

#include "image/reader.h"

#include <sys/types.h>

/* Fails unless the daemon of `path`, which runs as `user`, could read a file that we write. */
bool yolo_check_daemon_user(const char *path, uid_t user, GError **error);

/* An O_PATH descriptor of a directory to write a boot image into, or -1. */
int yolo_open_destination(const char *directory, GError **error);

/*
 * Opens a boot image, unless `path` goes through another user's symbolic link to a file which that
 * user does not own.
 */
YoloImage *yolo_open_input_image(const char *path, GError **error);
