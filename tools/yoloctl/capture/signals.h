/*
 * The signals that end a capture. The first SIGINT (Ctrl-C) ends the recording, which is then
 * saved. A second one, SIGTERM, SIGHUP or SIGQUIT abandons the capture.
 *
 * The captured command has its own session, so the terminal's Ctrl-C reaches only yoloctl. yoloctl
 * can therefore stop the recording before the command begins to shut down.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    int fd;           /* readable when a signal has come, or a child has exited */
    bool interrupted; /* the first SIGINT has come */
} YoloSignals;

/* Blocks the signals, and opens `fd`. Call it before any thread starts. */
bool yolo_signals_catch(YoloSignals *signals, GError **error);

/* Reads the pending signals. Fails if one of them abandons the capture. */
bool yolo_signals_check(YoloSignals *signals, GError **error);

void yolo_signals_clear(YoloSignals *signals);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloSignals, yolo_signals_clear)
