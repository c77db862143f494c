/*
 * A virtual disk's backing chain, as qemu-img sees it. Each image in the chain is a YoloLink.
 * Nothing here writes to the images.
 *
 * A guest or a tenant can write any header, so a header is followed only to a file that lies
 * beneath one of the `allowed` paths.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *path; /* absolute, with no symbolic link in it */
    bool is_device;
} YoloDiskFile;

/* The bytes of a file that hold an image. A size of 0 means the whole file. */
typedef struct {
    uint64_t offset;
    uint64_t size;
} YoloSlice;

typedef struct {
    YoloDiskFile file;
    YoloSlice slice;
    char *format;
    uint64_t size; /* as the guest sees it */

    YoloDiskFile data; /* a QCOW2 image's external data file; its path may be NULL */
    GArray *extents;   /* a VMDK image's other YoloDiskFiles, which QEMU finds by itself */

    /* What its header names; either may be NULL. */
    char *backing;
    char *backing_format;
} YoloLink;

/* An image as the operator has named it. */
typedef struct {
    const char *path;
    const char *format;    /* NULL to probe it */
    const char *data_file; /* in place of the one that the header names; may be NULL */
    YoloSlice slice;
} YoloLinkSpec;

/* The source, the mountpoint, and the paths that were given with --allow, which may be NULL. */
GStrv yolo_chain_allowed(const char *source, const char *mountpoint, char **given, GError **error);

/* An empty chain: an array of YoloLink pointers, with the top image first. */
GPtrArray *yolo_chain_new(void);

/* Adds one image at the bottom. Fails if a guest is writing to it. */
bool yolo_chain_add(GPtrArray *chain, const YoloLinkSpec *spec, GStrv allowed, GError **error);

/* Follows the bottom image's header, and adds the remaining backing files. */
bool yolo_chain_complete(GPtrArray *chain, GStrv allowed, GError **error);

/*
 * Rewrites each path under `source` to go through `mountpoint`. Adds the path of each file on the
 * mount, relative to the mountpoint, to `served`, which owns the strings.
 */
void yolo_chain_route(GPtrArray *chain, const char *source, const char *mountpoint,
                      GPtrArray *served);
