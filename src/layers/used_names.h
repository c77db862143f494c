/*
 * The names that a container has looked up. Each overlay starts with no dentries, so those that it
 * has later are the container's, and openat2(RESOLVE_CACHED) finds them without making more.
 */
#pragma once

#include "layers/used_pages.h"

/*
 * Adds the paths in the source of the names that are cached in `overlay`, a descriptor of its root,
 * to `names`. The value of each is the inode number that the overlay shows for a regular file, or
 * else 0. A directory is added in every layer that has it, since a lookup searches them all.
 */
void yolo_used_names_collect(int overlay, int source_fd, char *const *layers,
                             const YoloUsedPages *pages, GHashTable *names);
