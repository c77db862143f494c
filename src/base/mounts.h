/* Finding yolofs mounts without asking them anything, since they may be dead or hung. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    uint64_t device;
    uid_t owner;
} YoloMount;

/* A line of the kernel's mount table, with its escapes undone. */
typedef struct {
    uint64_t id;
    uint64_t parent;
    uint64_t device;
    char *root;
    char *path;
    GStrv mount_options;
    char *tags; /* of propagation, as "shared:1 master:2" */
    char *type;
    char *source;
    GStrv options; /* the filesystem's */
} YoloMountEntry;

/* Takes a mountinfo file apart in place, and skips malformed lines. NULL gives an empty table. */
GPtrArray *yolo_mount_table_parse(char *text);

/* This process's mounts, oldest first. */
GPtrArray *yolo_mount_table(GError **error);

/* Whether the entry's path leads to its filesystem, and not to a later mount. */
bool yolo_mount_is_visible(const YoloMountEntry *entry);

/* Returns false if the entry is not a yolofs mount. */
bool yolo_mount_of(const YoloMountEntry *entry, YoloMount *mount);

/* The device number of what is at `path`, and whether it is a mount's root. Sets errno. */
bool yolo_device_at(const char *path, uint64_t *device, bool *is_root);

/* Like yolo_resolve(), for as much of the path as exists. */
char *yolo_resolve_new(const char *path);

/* The yolofs mount whose mountpoint is `path`. */
bool yolo_mount_find(const char *path, YoloMount *mount, GError **error);
