/* The boot image that build or merge writes, as --output names it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *given;
    char *directory;
    char *name; /* without .yolo */
    char *path;
} YoloOutput;

/* Checks `given`, and fills in the other fields. */
bool yolo_output_prepare(YoloOutput *output, GError **error);

/* Says on stderr what has been written. */
bool yolo_output_report(const YoloOutput *output, GError **error);

void yolo_output_clear(YoloOutput *output);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloOutput, yolo_output_clear)
