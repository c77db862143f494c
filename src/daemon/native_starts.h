/*
 * Containers on their engine's own overlays. Each that is mounted has its image loaded, and its
 * start recorded: for the captures that are running, or else for learning and for status.
 */
#pragma once

#include "daemon/worker.h"

/* NULL under layers=fuse, and for an ordinary user, who may not watch a filesystem. */
YoloNativeStarts *yolo_native_starts_new(YoloWorker *worker);

/* The starts that are being recorded, other than for captures. */
unsigned yolo_native_starts_count(YoloNativeStarts *starts);

typedef struct YoloNativeCapture YoloNativeCapture;

/* Records the containers that start from now on. `paths` are as for yolo_fs_start_capture(). */
YoloNativeCapture *yolo_native_capture_start(YoloNativeStarts *starts, char *const *paths);

/* Frees the capture. Returns what it recorded, which may be nothing. */
YoloTrace *yolo_native_capture_stop(YoloNativeCapture *capture, GError **error);
