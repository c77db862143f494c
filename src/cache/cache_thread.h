/*
 * The cache's own thread. It loads the store's images and those that are wanted, keeps them bound,
 * and lets go of what the source no longer has.
 */
#pragma once

#include "cache/images.h"

void yolo_cache_thread_start(YoloCache *cache);
