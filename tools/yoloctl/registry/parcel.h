/* A boot image's file on its way between stores: checked whole, and then copied as it was checked.
 */
#pragma once

#include "image/reader.h"

typedef struct {
    YoloImage *image;
    char *digest; /* its SHA-256, in hexadecimal */
} YoloParcel;

void yolo_parcel_clear(YoloParcel *parcel);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloParcel, yolo_parcel_clear)

/* Takes `image` over, and checks every byte. NULL fails, and leaves `error` as the caller set it.
 */
bool yolo_parcel_take(YoloParcel *parcel, YoloImage *image, GError **error);

bool yolo_parcel_open(YoloParcel *parcel, int dir_fd, const char *path, GError **error);

/*
 * Replaces `file` in `directory` atomically, and sets `*changed`. A file with the same bytes is
 * left alone, so that a daemon need not read it again.
 */
bool yolo_parcel_deliver(const YoloParcel *parcel, const char *directory, const char *file,
                         bool *changed, GError **error);

/* The store of the mount at `path`; or with `is_store`, that path. */
char *yolo_parcel_find_store(const char *path, bool is_store, GError **error);
