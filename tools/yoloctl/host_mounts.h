/*
 * All of the host's yolofs mounts, for the commands that take no mountpoint. Nothing here looks up
 * a path, because a lookup in a hung mount would block.
 */
#pragma once

#include "base/mounts.h"

/*
 * One entry of `table` for each daemon: its original mountpoint, or a bind mount of it if the
 * original is covered. The array borrows the entries.
 */
GPtrArray *yolo_host_mounts(GPtrArray *table);

/* The same, without the mounts that this user may not control. */
GPtrArray *yolo_controllable_mounts(GPtrArray *table);

/* The mount that `entry` is mounted on, or NULL. */
const YoloMountEntry *yolo_parent_mount(GPtrArray *table, const YoloMountEntry *entry);

/* Whether a later mount covers the entry's mountpoint, or a directory above it. */
bool yolo_is_covered(GPtrArray *table, const YoloMountEntry *entry);

typedef enum {
    YOLO_DAEMON_ANSWERED,
    YOLO_DAEMON_DENIED,       /* the mount is another user's */
    YOLO_DAEMON_DEAD,         /* nothing listens on the control socket */
    YOLO_DAEMON_UNRESPONSIVE, /* no status came in time */
} YoloDaemonAnswer;

/* Asks the daemon of a yolofs mount for its status, and sets `*status` if it answers. */
YoloDaemonAnswer yolo_ask_daemon(const YoloMountEntry *entry, int timeout_ms, GVariant **status);
