/*
 * The keeper holds the mount open and starts a worker whenever there is none. It has one thread,
 * handles no request, and shares its descriptor table with the worker, so whatever a worker opens
 * is already the keeper's too.
 */
#pragma once

#include "daemon/state.h"

#include <signal.h>

/* Returns an exit code once the mount has ended. */
int yolo_keeper_run(YoloState *state);
