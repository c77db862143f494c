/*
 * Puts an image's locations into effect: what its loaded files are compared with, which paths want
 * it, and whether it is worth loading. The caller holds the cache's `work`, unless it says
 * otherwise.
 */
#pragma once

#include "cache/images.h"

/* Gives the record the targets of this index, unless it has them. Takes no I/O. */
void yolo_locations_describe(YoloCache *cache, YoloImageRecord *image, const YoloImageIndex *index,
                             uint64_t checksum);
void yolo_locations_free(YoloLocations *locations);

/*
 * The targets to look for under other names, or NULL. A learnt image stays with its own path, by
 * which it is judged, learnt again and deleted.
 */
YoloTargets *yolo_locations_sought(const YoloImageRecord *image);

/* Stops seeking the files of images that have gone, so that those can pass through again. */
void yolo_locations_weed_sought(YoloCache *cache);

/*
 * The next three return true if the image was evicted for lack of a location and now has one. The
 * caller then reloads it.
 */

/* Reads the locations from the store and checks them against the source, once in each worker. */
bool yolo_locations_prepare(YoloCache *cache, YoloImageRecord *image) G_GNUC_WARN_UNUSED_RESULT;

/* Checks the locations against the source again. */
bool yolo_locations_review(YoloCache *cache, YoloImageRecord *image) G_GNUC_WARN_UNUSED_RESULT;

/* Call this after any change of the locations. */
bool yolo_locations_commit(YoloCache *cache, YoloImageRecord *image) G_GNUC_WARN_UNUSED_RESULT;

/* Points the loaded files of an image that has just been admitted at the locations. */
void yolo_locations_apply(YoloCache *cache, YoloImageRecord *image);

/* Fails with G_IO_ERROR_NOT_MOUNTED if the source has nothing for this prepared image. */
bool yolo_locations_check(YoloCache *cache, YoloImageRecord *image, GError **error);

/* Whether one of its layers is gone from everywhere that it was. */
bool yolo_locations_lost_a_layer(YoloCache *cache, const YoloImageRecord *image);

/* Adds the paths of its roots, which stay its own, to a set. */
void yolo_locations_list_roots(const YoloImageRecord *image, GHashTable *paths);

/* Reads the metadata that a loaded image names, wherever its layers are. */
void yolo_locations_warm(YoloCache *cache, const YoloImageRecord *image);

/* The index's trace with this source's paths. Needs the cache's `lock` instead of `work`. */
YoloTrace *yolo_locations_trace(const YoloImageRecord *image, const YoloImageIndex *index);
