/* A line of progress on stderr, if that is a terminal. */
#pragma once

/* Shows `text` in place of the last. An empty one clears it. */
void yolo_progress_show(const char *text);
