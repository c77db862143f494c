/* Runs skopeo, and puts its failure in one line. */
#pragma once

#include "registry.h"

/*
 * Copies between a directory, laid out for the dir: transport, and `reference`. SIGINT, SIGTERM and
 * SIGHUP end skopeo and make this fail, so that the caller can clean up.
 */
bool yolo_skopeo_copy(const char *directory, const char *reference, bool pushing,
                      const YoloRegistryOptions *options, GError **error);
