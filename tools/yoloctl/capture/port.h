/* Watching for a TCP port to answer. */
#pragma once

#include "child.h"

typedef struct YoloPort YoloPort;

/* NULL unless `text` is HOST:PORT. */
YoloPort *yolo_port_new(const char *text);
void yolo_port_free(YoloPort *port);

/* Polls the port once, and blocks for at most a second. `child` may be NULL. */
bool yolo_port_answers(YoloPort *port, const YoloChild *child);
