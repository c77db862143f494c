/*
 * Walks the top of the source and shows the matcher what is there, so that an image has its
 * locations before the first boot. While one still lacks a location, it also watches for what
 * arrives.
 */
#pragma once

#include "match/matcher.h"

/* No event marks the end of unpacking a layer, so what it lacks is looked for this long. */
enum {
    YOLO_UNPACKING_US = 600 * G_USEC_PER_SEC
};

typedef struct YoloScan YoloScan;

YoloScan *yolo_scan_new(const YoloLocationTable *table, YoloMatcher *matcher);

/* Walks the whole source, within the limits. */
void yolo_scan_run(YoloScan *scan);

/* If `needed`, plans a walk, or a look at what has changed since the last one. */
void yolo_scan_poll(YoloScan *scan, bool needed);

/* Does a few milliseconds of what is planned. Returns whether there was anything. */
bool yolo_scan_step(YoloScan *scan);
