/* What layers.c and metadata.c share. */
#pragma once

#include "layers/layers.h"

#include <pthread.h>

struct YoloLayers {
    int source_fd;
    const char *store;
    atomic_uint additions;
    atomic_uint losses;

    pthread_mutex_t lock;
    YoloTable *table;
    GHashTable *by_path; /* those that are not retired */
    GHashTable *entries; /* a record to its table of paths in the source and their YoloEntry */
};

/* The id of the layer at `path`, if it is one or the store remembers it as one; otherwise 0. */
uint64_t yolo_layers_recall(YoloLayers *layers, const char *path);
