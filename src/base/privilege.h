/* What the kernel lets one thread do. Threads and processes that it starts inherit this. */
#pragma once

#include <stdbool.h>

/* Returns whether the thread had the capability before. */
bool yolo_set_capability(int capability, bool on);
