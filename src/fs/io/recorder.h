/*
 * Captures: each records the reads of some of the mount's files into a trace. While any runs, the
 * mount's readahead is off if the daemon may turn it off, so that a trace holds only what was read.
 * Of containers it records those that start while it runs, which get its view of their layers.
 */
#pragma once

#include "fs/fs.h"

/* Records one container's start on these layers, for learning, and changes nothing for others. */
YoloRecorder *yolo_recorder_start_for_layers(YoloFs *fs, const char *const *layers);
uint32_t yolo_recorder_view_id(const YoloRecorder *recorder);

/* Tells the captures of a start on these layers. Returns its view id, or 0 if there is none. */
uint32_t yolo_recorders_note_start(YoloFs *fs, const char *const *layers);

/* Whether readahead is off. */
bool yolo_recorder_is_exact(const YoloRecorder *recorder);

/* Fails once the trace has passed its limits. */
bool yolo_recorder_progress(YoloRecorder *recorder, uint32_t *files, uint64_t *bytes,
                            GError **error);

/* Frees the recorder. The caller owns the trace. */
YoloTrace *yolo_recorder_stop(YoloRecorder *recorder, GError **error);

/* For the rest of the filesystem. */

typedef struct YoloRecorders YoloRecorders;

/* Restores the readahead if a predecessor died in a capture. */
YoloRecorders *yolo_recorders_new(YoloFsState *state);
YoloRecorder *yolo_recorder_start(YoloFs *fs, const char *const *paths);
unsigned yolo_recorders_count(YoloFs *fs);
bool yolo_recorder_covers(YoloRecorder *recorder, const YoloNode *node);
bool yolo_recorders_cover(YoloFs *fs, const YoloNode *node);
void yolo_recorders_note_read(YoloFs *fs, const YoloNode *node, uint64_t offset, uint64_t length);
void yolo_recorders_note_name(YoloFs *fs, const YoloNode *directory, const char *path);
