/* libfuse's session, and what is agreed with the kernel. */
#pragma once

#include "fs/private.h"

bool yolo_session_open(YoloFs *fs, GError **error);

/* Answers the kernel's INIT, unless a predecessor has. It comes before any other request. */
bool yolo_session_initialise(YoloFs *fs, GError **error);

/* The minor version of the kernel's protocol. */
unsigned yolo_session_version(const YoloFs *fs);

/* Whether a file that is opened with direct_io can have shared mappings. */
bool yolo_session_maps_direct_io(const YoloFs *fs);
