/* What ends a capture: its command's exit, a line of output, a port that answers, or a time. */
#pragma once

#include "port.h"

typedef struct {
    /* As given; any may be NULL. */
    char *output;
    char *port;
    char *duration;
    char *timeout;
    bool runs_guest; /* the command is the guest itself, so nothing can follow its exit */

    GRegex *pattern;
    YoloPort *watched;
    double seconds; /* the duration, or else the timeout */
    bool told_of_exit;
} YoloEnding;

/* Checks what was given, and fills in the rest. */
bool yolo_ending_prepare(YoloEnding *ending, bool has_command, GError **error);

bool yolo_ending_is_exit(const YoloEnding *ending);

/* Sets `*reached`. Fails if it never can be. `child` is NULL if there is no command. */
bool yolo_ending_check(YoloEnding *ending, const YoloChild *child, double elapsed, bool *reached,
                       GError **error);

void yolo_ending_clear(YoloEnding *ending);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloEnding, yolo_ending_clear)
