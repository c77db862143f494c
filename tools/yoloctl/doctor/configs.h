/* What the container engines' configuration files say. Their command lines are not read. */
#pragma once

#include "findings.h"

typedef struct {
    const char *name;    /* also that of its directory in configs */
    const char *unit;    /* the yolofs@ unit for its layers */
    const char *example; /* the example file in that directory */
    char *home;          /* the engine's data directory */
    char *source;        /* the source for a mount of its layers; usually `home` */
    char *layers;        /* the directory in `source` that holds the layers */
    char *runtime;       /* yolo-runc, or a link to it */
    char *other_driver;
} YoloEngine;

void yolo_engine_clear(YoloEngine *engine);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloEngine, yolo_engine_clear)

YoloEngine yolo_engine_read_containerd(void);
YoloEngine yolo_engine_read_podman(void);

/*
 * Reports what would keep dockerd from starting. Docker may keep its layers in containerd's
 * directory.
 */
YoloEngine yolo_engine_read_docker(YoloFindings *findings, const YoloEngine *containerd);
