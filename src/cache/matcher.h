/*
 * Given a file or a directory of the source, finds the images that are for it, and records the
 * location. The cost does not grow with the images that it is not for: files are looked up by size,
 * and layers by the path of one file in them. The caller holds the cache's `work`.
 */
#pragma once

#include "cache/images.h"

YoloMatcher *yolo_matcher_new(YoloCache *cache);

bool yolo_matcher_seeks_files(YoloMatcher *matcher);
bool yolo_matcher_seeks_layers(YoloMatcher *matcher);

/* `seen` is the fingerprint of what is at `path`. */
void yolo_matcher_try_file(YoloMatcher *matcher, const char *path, const YoloFingerprint *seen);

/* Returns whether it is a layer of some image. */
bool yolo_matcher_try_layer(YoloMatcher *matcher, const char *path);

/* The layers of a container, uppermost first. Their order locates those that gave no data. */
void yolo_matcher_try_start(YoloMatcher *matcher, char *const *layers);
