/* The command that a capture runs, in a session of its own so that all of it can be stopped. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct YoloChild YoloChild;

/* With a `pattern`, the command's output is searched on its way through. */
YoloChild *yolo_child_start(char **argv, GRegex *pattern, GError **error);

/* Passes output on for up to this long; less if something happens. `wake_fd` ends the wait too. */
void yolo_child_pump(YoloChild *child, int wake_fd, int milliseconds);

bool yolo_child_has_matched(const YoloChild *child);
bool yolo_child_has_exited(const YoloChild *child);

/* Whether a process of the command has a name that begins so. */
bool yolo_child_runs(const YoloChild *child, const char *prefix);

/* Fails if the command has exited, and not with 0. */
bool yolo_child_check(const YoloChild *child, GError **error);

/* Whether it exited by itself, rather than by a signal, and not with 0. */
bool yolo_child_has_failed(const YoloChild *child);

/* Sends SIGTERM to every process of the session, and SIGKILL to those that outstay this. */
void yolo_child_stop(YoloChild *child, int seconds);

void yolo_child_free(YoloChild *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloChild, yolo_child_free)
