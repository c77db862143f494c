/*
 * Which cached pages of a file have been used. The kernel marks a page as referenced, and then as
 * active, when it is read or when a process unmaps it. Neither readahead nor a pull's writes do so.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Only one is open at a time on a host, and an open waits for its turn. */
typedef struct YoloPageFlags YoloPageFlags;

YoloPageFlags *yolo_page_flags_open(void);
void yolo_page_flags_close(YoloPageFlags *flags);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloPageFlags, yolo_page_flags_close)

/* A byte for each of the file's first `count` pages, which is 1 if that page is cached. */
uint8_t *yolo_cached_pages(int fd, size_t count);

/*
 * Of those, clears the pages that are neither marked nor mapped by a process. This leaves their
 * marks as they are. Where the kernel does not show the marks, it clears none.
 */
void yolo_page_flags_keep_used(YoloPageFlags *flags, int fd, uint8_t *pages, size_t count);
