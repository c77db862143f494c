/* What the container engines' configuration files say. Their command lines are not read. */
#pragma once

#include "findings.h"

typedef struct {
    const char *name;    /* also that of its directory in configs */
    const char *unit;    /* the yolofs@ unit for its layers */
    const char *example; /* in that directory */
    char *home;          /* its own directory */
    char *store;         /* what a mount of its layers takes as its source; usually the same */
    char *layers;        /* the directory in that which holds them */
    char *runtime;       /* yolo-runc, or a link to it */
    char *other_driver;
} YoloEngine;

void yolo_engine_clear(YoloEngine *engine);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloEngine, yolo_engine_clear)

YoloEngine yolo_engine_read_containerd(void);
YoloEngine yolo_engine_read_podman(void);

/* Reports what would keep dockerd from starting. Its layers may be in containerd's store. */
YoloEngine yolo_engine_read_docker(YoloFindings *findings, const YoloEngine *containerd);
