/* Binds the files of a resident image to the source's, comparing them where it has to. */
#pragma once

#include "cache/images.h"

/* The caller holds the cache's `work` for all of these. */

/* Gives the member the binding that a capture has just made of the file at `path`. */
void yolo_bind_assume(YoloCache *cache, YoloMember *member, const char *path, YoloBinding *binding);

/* Tries each member that is due, once. */
void yolo_bind_due(YoloCache *cache, YoloResident *resident);

/* Tries every member, and allows a moment for writers that are just closing. */
void yolo_bind_all(YoloCache *cache, YoloResident *resident);
