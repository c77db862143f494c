/*
 * A queue with threads of its own, which come with the work and go when there has been none. One
 * always stays, so the work gets done even when the system allows no new thread.
 */
#pragma once

typedef struct YoloLane YoloLane;
typedef void (*YoloLaneWork)(void *item, void *context);

YoloLane *yolo_lane_new(const char *name, unsigned max_threads, YoloLaneWork work, void *context);
void yolo_lane_push(YoloLane *lane, void *item);
