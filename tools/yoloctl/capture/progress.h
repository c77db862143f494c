/* A line of progress on stderr, if that is a terminal. */
#pragma once

/* Replaces the line with `text`. An empty text clears the line. */
void yolo_progress_show(const char *text);
