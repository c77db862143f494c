/* libfuse's session, and what is agreed with the kernel. */
#pragma once

#include "fs/core/private.h"

bool yolo_session_open(YoloFs *fs, GError **error);

/* Answers the kernel's INIT, unless a predecessor has. It comes before any other request. */
bool yolo_session_initialise(YoloFs *fs, GError **error);
