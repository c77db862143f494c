/* What ends a capture: its command's exit, a line of output, a port that answers, or a time. */
#pragma once

#include "port.h"

typedef struct {
    /* The options as typed; any may be NULL. */
    char *output;
    char *port;
    char *duration;
    char *timeout;
    bool runs_guest; /* the command is the guest itself, so its exit ends the boot */

    GRegex *pattern;
    YoloPort *watched;
    double seconds; /* the duration, or else the timeout */
    bool reported_exit;
} YoloEndCondition;

/* Checks the options, and fills in the other fields. */
bool yolo_end_condition_prepare(YoloEndCondition *end, bool has_command, GError **error);

bool yolo_end_condition_is_exit(const YoloEndCondition *end);

/*
 * Sets `*reached`, or fails if the condition can no longer be met. `child` is NULL if there is no
 * command.
 */
bool yolo_end_condition_check(YoloEndCondition *end, const YoloChild *child, double elapsed,
                              bool *reached, GError **error);

void yolo_end_condition_clear(YoloEndCondition *end);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloEndCondition, yolo_end_condition_clear)
