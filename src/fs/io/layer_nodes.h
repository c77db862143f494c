/*
 * Layers, as the kernel sees them. A container reaches its layers through the layer directory: a
 * directory in the mount's root that has a random name, is in no listing, and admits only the
 * mount's owner. So a layer's nodes are apart from those of its plain path, and only they are
 * cached for long.
 *
 * A view is a further set of nodes for the same layers. It starts with nothing cached, so that a
 * capture sees every request of its containers and none of any other.
 */
#pragma once

#include "fs/core/nodes.h"

/* The node's metadata, if it is in a layer and that is in RAM. Follow it with the next call. */
YoloEntry *yolo_layer_entry(YoloFs *fs, uint64_t id);

/* Counts a request that is answered from RAM, or is not, if it is on a layer. Returns `hit`. */
static inline bool
yolo_layer_count(YoloFs *fs, uint64_t id, bool hit)
{
    const YoloNode *node = yolo_node_peek(fs->nodes, id);

    if (node && node->layer)
        ++*(hit ? &fs->state->metadata_hits : &fs->state->metadata_misses);
    return hit;
}

/* Replies to a lookup, and returns true, unless the source has to be asked. */
bool yolo_layer_answer_lookup(fuse_req_t req, uint64_t parent_id, const char *name);

/* Replies that a layer has no such name, which the kernel may cache. */
void yolo_layer_reply_missing(fuse_req_t req, uint64_t parent_id);

/* Whether this request would change a layer. */
bool yolo_layer_refuses(YoloFs *fs, const struct fuse_in_header *request);

/* Has the kernel let go of the layers that are gone. */
void yolo_layer_nodes_tidy(YoloFs *fs);
