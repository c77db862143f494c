/* Opens a layer so that an engine can still unmount it. */
#pragma once

/*
 * An O_PATH descriptor of the directory at `path` in the source, or -1. If that lies on a mount
 * inside the source, the descriptor is of a private copy of the mount, as overlayfs's own are.
 */
int yolo_layer_root_open(int source_fd, const char *path);
