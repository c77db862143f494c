/* A boot image that has been checked whole. A copy of it is compared with what was checked. */
#pragma once

#include "image/reader.h"

typedef struct {
    YoloImage *image;
    char *digest; /* its SHA-256, in hexadecimal */
} YoloCheckedImage;

void yolo_checked_image_clear(YoloCheckedImage *checked);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloCheckedImage, yolo_checked_image_clear)

/* Takes ownership of `image`, and checks every byte. Returns false if `image` is NULL.
 */
bool yolo_checked_image_take(YoloCheckedImage *checked, YoloImage *image, GError **error);

bool yolo_checked_image_open(YoloCheckedImage *checked, int dir_fd, const char *path,
                             GError **error);

/*
 * Replaces `file` in `directory` atomically, and sets `*changed`. A file with the same bytes is
 * left alone, so that a daemon need not read it again.
 */
bool yolo_checked_image_copy(const YoloCheckedImage *checked, const char *directory,
                             const char *file, bool *changed, GError **error);
