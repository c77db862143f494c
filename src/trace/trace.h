/*
 * The access trace: which blocks of which files were read, in first-read order, with no data.
 * One that was recorded also knows when. Blocks merged in from another boot follow, without times.
 * A trace has no lock; its owner guards it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define YOLO_BLOCK_SIZE 4096u

/* The limits of a trace, and so of a boot image. */
#define YOLO_MAX_FILES (1u << 20)
#define YOLO_MAX_BLOCKS (1u << 22)
#define YOLO_MAX_PATH 4095u
#define YOLO_MAX_LAYERS 4096u
#define YOLO_MAX_MOMENTS (1u << 16)

typedef struct YoloTrace YoloTrace;

/* Consecutive blocks of one file that were first read one after the other. */
typedef struct {
    uint32_t file;
    uint32_t count;
    uint64_t block;
} YoloRun;

/* The next `count` blocks of the trace were first read this long after its first read. */
typedef struct {
    uint32_t count;
    uint32_t milliseconds;
} YoloMoment;

YoloTrace *yolo_trace_new(void);
void yolo_trace_free(YoloTrace *trace);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloTrace, yolo_trace_free)

/* Fails unless a trace may hold `path`. */
bool yolo_trace_check_path(const char *path, GError **error);

/*
 * Gives the number of the file at `path`, counting from 0, and adds the file if it is new. A path
 * is relative, of any bytes, with no empty, "." or ".." component.
 */
bool yolo_trace_add_file(YoloTrace *trace, const char *path, uint32_t *file, GError **error);

/*
 * Adds the blocks that these bytes touch and the trace lacks. Fails at once past the limit, and
 * then adds none.
 */
bool yolo_trace_add_read(YoloTrace *trace, uint32_t file, uint64_t offset, uint64_t length,
                         GError **error);

/* The same for a read that is happening now, whose time is kept. */
bool yolo_trace_record_read(YoloTrace *trace, uint32_t file, uint64_t offset, uint64_t length,
                            GError **error);

/*
 * Gives a time to the first blocks that have none, up to `count` of them. Times never fall. One
 * within a thousandth of the last joins it, which keeps their number below the limit.
 */
void yolo_trace_add_moment(YoloTrace *trace, YoloMoment moment);

/* For a trace without times, made from `whole` by leaving out runs or their ends. */
void yolo_trace_copy_times(YoloTrace *trace, const YoloTrace *whole);

/* Declares the directory at `path` a layer. Layers are added uppermost first. */
bool yolo_trace_add_layer(YoloTrace *trace, const char *path, GError **error);

/* Adds what `other` has and `trace` lacks, in order. An empty trace takes its times too. */
bool yolo_trace_merge(YoloTrace *trace, const YoloTrace *other, GError **error);

/* A copy with only the blocks that were read first, up to this many. */
YoloTrace *yolo_trace_head(const YoloTrace *trace, uint32_t blocks);

bool yolo_trace_has_file(const YoloTrace *trace, const char *path);
uint32_t yolo_trace_file_count(const YoloTrace *trace);
const char *yolo_trace_path(const YoloTrace *trace, uint32_t file);
uint32_t yolo_trace_block_count(const YoloTrace *trace);
uint32_t yolo_trace_layer_count(const YoloTrace *trace);
const char *yolo_trace_layer(const YoloTrace *trace, uint32_t layer);

/* The number, from 1, of the layer that holds `path`, and its path in there; or 0 and `path`. */
uint32_t yolo_trace_root_of(const YoloTrace *trace, const char *path, const char **rest);

/* The runs, each as long as it can be. Valid until the trace changes. */
const YoloRun *yolo_trace_runs(const YoloTrace *trace, size_t *count);

/* The times of the first blocks, or of all, or none. Valid until the trace changes. */
const YoloMoment *yolo_trace_moments(const YoloTrace *trace, size_t *count);

/* Walks a trace in pieces: runs, cut where the time changes. Start with only `trace` set. */
typedef struct {
    const YoloTrace *trace;
    YoloRun piece;
    const YoloMoment *moment; /* the piece's, or NULL if it has no time */
    size_t run, next_moment;
    uint32_t used_of_run, left_of_moment;
} YoloTraceWalk;

bool yolo_trace_walk(YoloTraceWalk *walk);
