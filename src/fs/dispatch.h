/*
 * Decides which thread handles a request, so that the operations themselves can simply block.
 *
 * A hit in RAM is answered by the thread that received it. So is any other request, which saves a
 * hand-off, while only a few receivers are inside the source. Past that it is parked in a
 * workqueue. Data, metadata and hits in the store have a workqueue each, so that a crowd of stalled
 * misses holds up neither of the others.
 */
#pragma once

#include "fs/core/private.h"

YoloDispatch *yolo_dispatch_new(YoloFs *fs);

/* Fills in `requests` and `locked`. */
void yolo_dispatch_status(YoloDispatch *dispatch, YoloFsStatus *status);
