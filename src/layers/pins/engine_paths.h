/*
 * Before it calls any runtime, an engine reads a few names of each layer, and the directories in
 * which it keeps layers and its own records. No recording of a container has those.
 */
#pragma once

#include "layers/pins/pins.h"

/* `layer` is a path in the source. */
void yolo_pin_engine_paths(YoloPinSet *set, const char *layer);

/* The directories at the top of the source. */
void yolo_pin_engine_records(YoloPinSet *set);
