/*
 * The pages that a container has used of the files that it opened. The kernel does not say, and
 * nothing is evicted to find out, so they are inferred from two things:
 *
 *   - mincore() gives the pages that came into the page cache during the start. That is all of
 *     them if the start was cold, with readahead, and none straight after a pull.
 *   - /proc/PID/pagemap gives the pages that a process has mapped, for as long as it lives.
 *
 * Of a file for which neither tells, every cached page counts, unless the file is large.
 * The owner guards this.
 */
#pragma once

#include "trace/trace.h"

#include <sys/types.h>

typedef struct YoloUsedPages YoloUsedPages;

/* `pinned` is what is pinned for this start, and is borrowed. Call it before the start reads. */
YoloUsedPages *yolo_used_pages_new(int source_fd, const YoloTrace *pinned);
void yolo_used_pages_free(YoloUsedPages *used);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloUsedPages, yolo_used_pages_free)

/* Notes that a process has opened the overlay's file `fd`. Returns whether that is news. */
bool yolo_used_pages_note_open(YoloUsedPages *used, pid_t pid, int fd);

/* Looks at what those processes have mapped. Returns whether there is anything new. */
bool yolo_used_pages_sample(YoloUsedPages *used);

uint32_t yolo_used_pages_file_count(const YoloUsedPages *used);
bool yolo_used_pages_was_opened(const YoloUsedPages *used, uint64_t inode);

/*
 * Adds the name at `path` in the source to the trace, with its used pages if the overlay's file of
 * this inode number was opened. Counts those that were not pinned. Of a file's hard links, only the
 * first that is added gets pages.
 */
bool yolo_used_pages_add(YoloUsedPages *used, const char *path, uint64_t inode, YoloTrace *trace,
                         uint64_t *miss_bytes, GError **error);

/* Whether the name is pinned, and whether it is so with pages. */
bool yolo_used_pages_is_pinned(const YoloUsedPages *used, const char *path);
bool yolo_used_pages_has_pinned_pages(const YoloUsedPages *used, const char *path);
