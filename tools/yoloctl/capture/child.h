/* The command that a capture runs, in a session of its own so that all of it can be stopped. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct YoloChild YoloChild;

/* With a `pattern`, the command's output goes through pipes, and each line is matched. */
YoloChild *yolo_child_start(char **argv, GRegex *pattern, GError **error);

/*
 * Waits up to `milliseconds` for output or for `wake_fd`, then forwards the output and reaps exited
 * processes. `child` may be NULL.
 */
void yolo_child_pump(YoloChild *child, int wake_fd, int milliseconds);

bool yolo_child_has_matched(const YoloChild *child);
bool yolo_child_has_exited(const YoloChild *child);

/* Whether the name of any process in the command's session begins with `prefix`. */
bool yolo_child_runs(const YoloChild *child, const char *prefix);

/* Fails if the command was killed, or exited with a code other than 0. */
bool yolo_child_check(const YoloChild *child, GError **error);

/* Whether the command exited with a code other than 0. Death by a signal does not count. */
bool yolo_child_has_failed(const YoloChild *child);

/* Sends SIGTERM to every process of the session, and SIGKILL to those left after `seconds`. */
void yolo_child_stop(YoloChild *child, int seconds);

void yolo_child_free(YoloChild *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloChild, yolo_child_free)
