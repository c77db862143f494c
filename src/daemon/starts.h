/* Containers' starts, as their runtime tells of them. */
#pragma once

#include "daemon/worker.h"

/* Answers YOLO_VERB_START in `reply`. */
bool yolo_start_container(YoloWorker *worker, char *const *paths, bool small_numbers,
                          GVariantDict *reply, GError **error);

/* Has the images for a start on these layers of the source loaded. Takes no I/O. */
void yolo_request_layers(YoloWorker *worker, const char *const *layers);

void yolo_count_start(YoloWorker *worker, bool served, const char *reason);

/* Why a container last started natively, or NULL. */
char *yolo_last_bypass_reason(YoloWorker *worker);
