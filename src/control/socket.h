/*
 * A mount's control socket. It is named for the mount's device number, in a directory that only
 * the mount's owner can enter: /run/yolofs for root, and for others /run/user/UID/yolofs, or
 * /tmp/yolofs-UID where they have no such home.
 */
#pragma once

#include "base/mounts.h"

#include <sys/un.h>

typedef struct {
    int32_t fd;
    struct sockaddr_un address;
    uint64_t inode;
} YoloListener;

/*
 * Makes this user's directory, and keeps other daemons of this user from mounting, listening or
 * cleaning up until the descriptor is closed.
 */
int yolo_socket_lock_directory(GError **error);

/* Needs that lock. */
bool yolo_socket_listen(YoloListener *listener, int directory_fd, uint64_t device, bool fuse_layers,
                        GError **error);

/*
 * Whether root's mount has layers=fuse. An empty file beside the socket says so, so that a start on
 * native layers never waits for the daemon.
 */
bool yolo_socket_has_fuse_layers(const YoloMount *mount);

/* Removes the socket, unless a later mount has got the same device number and made its own. */
void yolo_socket_remove(const YoloListener *listener);

/* The next connection from root or from this user, or -1. */
int yolo_socket_accept(const YoloListener *listener);

/* Connects, and checks that the mount's owner is listening. Returns -1 with errno. */
int yolo_socket_connect(const YoloMount *mount);

/* The same, with a limit on the connecting and on each later transfer; 0 is none. */
int yolo_socket_connect_within(const YoloMount *mount, int timeout_ms);
