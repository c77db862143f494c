/*
 * Records what a container uses of its layers, while it runs on the overlay that its engine made.
 * All of that is read from the kernel's caches afterwards: see used_names.h and used_pages.h.
 *
 * A start begins with the first open through another mount of the overlay than the engine's own.
 * So an overlay that is mounted only to create a container, or to copy from it, records nothing.
 */
#pragma once

#include "layers/recording/overlay_monitor.h"
#include "trace/trace.h"

typedef struct YoloRecording YoloRecording;

/* From now on a start is noticed. Does not wait for the disk. */
YoloRecording *yolo_recording_new(const YoloOverlayMount *overlay, int source_fd, GError **error);
void yolo_recording_free(YoloRecording *recording);

typedef struct {
    YoloTrace *trace;    /* the caller frees it; NULL if no container started */
    uint64_t miss_bytes; /* of that, what was not known */
    uint32_t miss_names;
} YoloRecorded;

/*
 * Records until it is stopped, or until this monotonic time. `known` is what the start's boot
 * images have. Of its names the trace has those at or beneath `paths`, or all if there are none.
 */
bool yolo_recording_run(YoloRecording *recording, const YoloTrace *known, int64_t deadline,
                        char *const *paths, YoloRecorded *recorded, GError **error);

/* Other threads may call these. */

void yolo_recording_stop(YoloRecording *recording);

/* Until its container starts, follows whichever overlay is at the mountpoint now. */
void yolo_recording_follow(YoloRecording *recording);
