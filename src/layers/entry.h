/* The metadata of one file of a layer, as the source gave it. It never changes. */
#pragma once

#include "base/fingerprint.h"

#include <glib.h>
#include <stdatomic.h>

typedef struct {
    atomic_uint references;
    struct statx status;
    bool dense;          /* a regular file with no hole */
    char *target;        /* of a symbolic link */
    GBytes *xattr_names; /* as listxattr() gives them; NULL if any could not be read */
    GHashTable *xattrs;  /* name to GBytes */
    GBytes *listing;     /* as getdents64() gives it; NULL if it is too long, or no directory */
    GHashTable *listed;  /* the names in it */
} YoloEntry;

/* Reads the file at `path` beneath `root_fd`, or that itself for "". NULL if it is not there. */
YoloEntry *yolo_entry_read(int root_fd, const char *path);

/* A directory with these attributes, and nothing in it. */
YoloEntry *yolo_entry_new_empty(const struct statx *status);

YoloEntry *yolo_entry_ref(YoloEntry *entry);
void yolo_entry_unref(YoloEntry *entry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloEntry, yolo_entry_unref)

/* Whether the entry can tell if the file has this attribute. If so, `*value` is it, or NULL. */
bool yolo_entry_xattr(const YoloEntry *entry, const char *name, GBytes **value);
