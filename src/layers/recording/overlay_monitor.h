/*
 * Notices containers with no help from their engine, by the overlays that it mounts on layers of
 * the source. It has a thread of its own, of high priority, which makes all the calls below.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; /* see namespaces.h */
    char *mountpoint;
    dev_t device;
    GStrv layers;   /* those of the image that are in the source, relative to it, uppermost first */
    char *upper;    /* likewise, or NULL */
    bool exclusive; /* with index=on, nobody can mount its upperdir again for as long as it lives */
} YoloOverlayMount;

YoloOverlayMount *yolo_overlay_mount_copy(const YoloOverlayMount *overlay);
void yolo_overlay_mount_free(YoloOverlayMount *overlay);

typedef struct {
    /* Not for overlays that are older than the monitor. */
    void (*mounted)(void *context, const YoloOverlayMount *overlay);
    void (*unmounted)(void *context, dev_t device);

    /* The overlay's upperdir is in the source, but its layers cannot be found. */
    void (*failed)(void *context, const char *reason);

    /* An overlay may have been replaced by one that the mount table cannot tell from it. */
    void (*changed)(void *context);
    void *context;
} YoloOverlayEvents;

/* `source` is the path of `source_fd`, and is borrowed. Overlays mounted after this are noticed. */
bool yolo_overlay_monitor_start(int source_fd, const char *source, YoloOverlayEvents events);
