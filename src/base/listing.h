/* Lists a directory of the source, through no symbolic link and with no change to its atime. */
#pragma once

#include <dirent.h>
#include <glib.h>

typedef DIR YoloListing;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloListing, closedir)

/* NULL if it is no directory, or cannot be read. */
YoloListing *yolo_listing_open(int source_fd, const char *path);

/* Skips "." and "..". A `listing` of NULL is empty. */
const struct dirent *yolo_listing_next(YoloListing *listing);
