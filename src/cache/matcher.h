/*
 * Given a file or a directory of the source, finds the images that are for it, and places them
 * there. The cost does not grow with the images that it is not for: files are looked up by size,
 * and layers by the path of one file in them. The caller holds the cache's `work`.
 */
#pragma once

#include "cache/images.h"

YoloFinder *yolo_finder_new(YoloCache *cache);

bool yolo_finder_seeks_files(YoloFinder *finder);
bool yolo_finder_seeks_layers(YoloFinder *finder);

/* `seen` is the fingerprint of what is at `path`. */
void yolo_finder_try_file(YoloFinder *finder, const char *path, const YoloFingerprint *seen);

/* Returns whether it is a layer of some image. */
bool yolo_finder_try_layer(YoloFinder *finder, const char *path);

/* The layers of a container, uppermost first. Their order places those that gave no data. */
void yolo_finder_try_start(YoloFinder *finder, char *const *layers);
