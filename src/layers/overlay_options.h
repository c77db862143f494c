/* An overlay's options: from the form in the mount table, and back to the form of mount(2). */
#pragma once

#include "base/mounts.h"

typedef struct {
    GStrv lower; /* uppermost first; like the next two, without escapes and perhaps relative */
    char *upper; /* NULL in a read-only overlay, and so is `work` */
    char *work;
    GStrv others;
    unsigned long mount_flags;
    unsigned long filesystem_flags;
    unsigned long propagation;
    bool is_volatile;
    bool wants_xino; /* when it is served; the caller sets this */
} YoloOverlayOptions;

/* `words` are the filesystem's options; the mount's own come from `entry`. */
void yolo_overlay_options_parse(YoloOverlayOptions *options, const YoloMountEntry *entry,
                                GStrv words);
void yolo_overlay_options_clear(YoloOverlayOptions *options);

/* Whether the overlay has index=on, be that the kernel's default. */
bool yolo_overlay_options_have_index(const YoloOverlayOptions *options);

/* The text for mount(2) with these lowerdirs, or NULL if it is longer than the kernel reads. */
char *yolo_overlay_options_format(const YoloOverlayOptions *options, GStrv lower, bool with_xino);
