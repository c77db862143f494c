/* The traces that yoloctl build can start from. Each is of files beneath one source directory. */
#pragma once

#include "trace/trace.h"

typedef struct {
    char *source;
    GStrv paths; /* the files and directories to look at; NULL for the whole source */

    /* For blkparse, as given; where NULL, they come from the source's filesystem. */
    char *device;
    char *start_sector;
} YoloImport;

/* In the first two, a `file` of "-" is standard input. */
YoloTrace *yolo_import_text(int source_fd, const char *file, GError **error);
YoloTrace *yolo_import_blkparse(const YoloImport *import, const char *file, GError **error);
YoloTrace *yolo_import_resident(const YoloImport *import, GError **error);
