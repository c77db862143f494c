/*
 * Pins keep parts of the source in the kernel's own caches, so that a container reads them with no
 * help from yolofs. A pin cannot give a wrong result: it holds whatever the file holds now.
 *
 *   - A file's pages are locked in one mapping of the file, which holds its inode and name too.
 *   - Any other name is held by an O_PATH descriptor.
 *   - Negative dentries cannot be pinned. But ext4 searches a directory's blocks in the page cache
 *     of its device, where they are locked. So are the blocks of extended attributes.
 *
 * Each boot image has a set of pins, and what several sets have is pinned and counted once. Pins
 * end with their worker. One thread at a time may use this module, and most calls read the disk.
 */
#pragma once

#include "base/descriptors.h"
#include "layers/pins/extents.h"

typedef struct YoloPins YoloPins;
typedef struct YoloPinSet YoloPinSet;

YoloPins *yolo_pins_new(int source_fd, YoloDescriptors *descriptors);

/* The memory that all sets take. */
uint64_t yolo_pins_bytes(const YoloPins *pins);

typedef struct {
    uint64_t (*max_bytes)(void *context); /* for all sets */
    bool (*evict)(void *context);         /* makes some room, and may free other sets for that */
    void *context;
} YoloPinBudget;

/* To be followed by additions, and then by yolo_pin_set_lock(). */
YoloPinSet *yolo_pin_set_new(YoloPins *pins, YoloPinBudget budget);

/* Returns a descriptor of this directory of the source, or -1. It lasts until the set is locked. */
int yolo_pin_set_add_root(YoloPinSet *set, const char *path);

/* Pins a name beneath a root, if it exists, and the directories on the way to it. */
void yolo_pin_set_add_name(YoloPinSet *set, int root, const char *path);

/* The same, with these parts of the file if it has this size. Takes `ranges`, of YoloByteRange. */
void yolo_pin_set_add_file(YoloPinSet *set, int root, const char *path, uint64_t size,
                           GArray *ranges);

/* The same, with all of the file if it is small. This does not count among the summary's files. */
void yolo_pin_set_add_small_file(YoloPinSet *set, int root, const char *path);

/* Why some of a set is not pinned. */
typedef enum {
    YOLO_PINS_WHOLE,
    YOLO_PINS_UNREADABLE,
    YOLO_PINS_CHARGED, /* see cgroups.h */
    YOLO_PINS_NO_RIGHT_TO_LOCK,
    YOLO_PINS_NO_DESCRIPTORS,
    YOLO_PINS_NO_MAPPINGS,
    YOLO_PINS_NO_RAM,
} YoloPinShortfall;

typedef struct {
    uint32_t names; /* files and directories too */
    uint32_t files;
    uint64_t file_bytes;
    uint64_t bytes; /* directories' blocks too */
    YoloPinShortfall shortfall;
} YoloPinSummary;

/* Reads the set's pages in disk order, and locks them. */
YoloPinSummary yolo_pin_set_lock(YoloPinSet *set);

/* Whether each root's path still leads to what it did. Asks only for names that are pinned. */
bool yolo_pin_set_is_current(const YoloPinSet *set);

/* Whether open files have taken any of its descriptors away. */
bool yolo_pin_set_lost_names(const YoloPinSet *set);

/* May wait for the disk, if a pinned file has been deleted. */
void yolo_pin_set_free(YoloPinSet *set);
