/*
 * The names that a container has looked up. Each overlay starts with no dentries, so those that it
 * has later are the container's, and openat2(RESOLVE_CACHED) finds them without making more.
 */
#pragma once

#include "layers/recording/overlay_monitor.h"

/*
 * Adds the paths in the source of the names that are cached in the overlay to the set `names`.
 * `root` is a descriptor of the overlay's root. A directory is added in every layer that has it,
 * since a lookup searches them all.
 */
void yolo_used_names_collect(const YoloOverlayMount *overlay, int root, int source_fd,
                             GHashTable *names);
