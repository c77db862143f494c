/* Which directories an overlay's lowerdirs are. The mount table has only the text that was given.
 */
#pragma once

#include "layers/overlay_options.h"

/* The directory that the overlay's relative paths start from. */
char *yolo_lowerdirs_base(const YoloOverlayOptions *options, const char *mountpoint,
                          GError **error);

/* These lowerdirs, absolute and with no link in them. */
GStrv yolo_lowerdirs_resolve(GStrv paths, const char *base, GError **error);

/*
 * The engine's layers that the overlay shows. In a user namespace those are not its lowerdirs,
 * which are idmapped mounts that the engine takes away at once.
 */
GStrv yolo_lowerdirs_find_layers(const YoloOverlayOptions *options, const char *mountpoint,
                                 GError **error);

/* Docker makes this layer for one container, so it is no part of the container's image. */
bool yolo_layer_is_dockers_init(const char *layer);
