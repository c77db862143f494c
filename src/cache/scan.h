/*
 * Walks the top of the source and shows the matcher what is there, so that an image has its
 * locations before the first boot. While one still lacks a location, it also watches for what
 * arrives. The caller holds the cache's `work`.
 */
#pragma once

#include "cache/matcher.h"

YoloScan *yolo_scan_new(YoloCache *cache);

/* Walks the source anew, to the end. */
void yolo_scan_run(YoloScan *scan);

/* Plans a walk, or a look at what has changed since, if an image lacks a location. */
void yolo_scan_poll(YoloScan *scan);

/* Does a few milliseconds of what is planned. Returns whether there was anything. */
bool yolo_scan_step(YoloScan *scan);
