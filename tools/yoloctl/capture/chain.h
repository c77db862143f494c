/*
 * A virtual disk and the files that it names, as qemu-img sees them. Nothing here writes to them.
 *
 * A guest or a tenant can write any header, so a header is followed only to a file that lies
 * beneath one of the `allowed` paths.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *path; /* absolute, with no link in it */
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

/* YoloLink pointers, from the top down. */
GPtrArray *yolo_chain_new(void);

/* Adds one image at the bottom. Fails if a guest is writing to it. */
bool yolo_chain_add(GPtrArray *chain, const YoloLinkSpec *spec, GStrv allowed, GError **error);

/* Adds the backing files that the bottom one names, all the way down. */
bool yolo_chain_complete(GPtrArray *chain, GStrv allowed, GError **error);

/*
 * Changes the paths that lie in `source` to those under `mountpoint`. Adds those that are then on
 * the mount, relative to it, to `served`, which owns them.
 */
void yolo_chain_route(GPtrArray *chain, const char *source, const char *mountpoint,
                      GPtrArray *served);
