#include "fs/io/recorder.h"

#include "base/error.h"
#include "base/io.h"
#include "base/lock.h"
#include "fs/core/nodes.h"

#include <string.h>
#include <sys/sysmacros.h>

#define NOT_RECORDED UINT32_MAX

struct YoloRecorders {
    atomic_uint count;
    atomic_uint captures; /* those that are not for learning */
    pthread_mutex_t lock; /* guards the list and every recorder; taken before the nodes' lock */
    GPtrArray *list;
};

struct YoloRecorder {
    YoloFs *fs;
    GStrv paths;
    bool exact;
    bool learning;
    uint32_t view_id;
    uint32_t files_read;
    YoloTrace *trace;
    GHashTable *files; /* node id to its file in the trace, or NOT_RECORDED */
    GError *failure;
};

static int
open_read_ahead(const YoloFsState *state)
{
    g_autofree char *path = g_strdup_printf("/sys/class/bdi/%u:%u/read_ahead_kb",
                                            major(state->mount_device), minor(state->mount_device));

    return open(path, O_RDWR | O_CLOEXEC);
}

/* The setting is this mount's own. A file keeps the readahead that it was opened with. */
static bool
stop_read_ahead(YoloFsState *state)
{
    g_auto(YoloFd) fd = open_read_ahead(state);
    char text[32] = "";

    if (fd < 0 || yolo_pread_all(fd, text, sizeof text - 1, 0) <= 0)
        return false;
    if (state->read_ahead_kb == 0)
        state->read_ahead_kb = (uint32_t)g_ascii_strtoull(text, NULL, 10);
    return yolo_pwrite_all(fd, "0", 1, 0);
}

static void
restore_read_ahead(YoloFsState *state)
{
    if (state->read_ahead_kb == 0)
        return;

    g_auto(YoloFd) fd = open_read_ahead(state);
    g_autofree char *text = g_strdup_printf("%u", state->read_ahead_kb);
    if (fd >= 0 && yolo_pwrite_all(fd, text, strlen(text), 0))
        state->read_ahead_kb = 0;
}

YoloRecorders *
yolo_recorders_new(YoloFsState *state)
{
    YoloRecorders *recorders = g_new0(YoloRecorders, 1);

    pthread_mutex_init(&recorders->lock, NULL);
    recorders->list = g_ptr_array_new();
    restore_read_ahead(state);
    return recorders;
}

unsigned
yolo_recorders_count(YoloFs *fs)
{
    return fs->recorders->captures;
}

/* A later capture's view id is just as new to an earlier one. */
static bool
sees(const YoloRecorder *recorder, const YoloNode *node)
{
    if (recorder->learning)
        return yolo_node_recording(node) == recorder->view_id;
    return !yolo_node_is_in_layer_dir(recorder->fs, node) ||
           yolo_node_recording(node) >= recorder->view_id;
}

static bool
wants(const YoloRecorder *recorder, const char *path)
{
    bool wanted = !*recorder->paths;

    for (char **prefix = recorder->paths; *prefix && !wanted; prefix++)
        wanted = yolo_path_beneath(path, *prefix) != NULL;
    return wanted;
}

/* The node's path if this recorder records it, or NULL. */
static char *
recorded_path(const YoloRecorder *recorder, const YoloNode *node)
{
    g_autofree char *path = sees(recorder, node) ? yolo_node_path(recorder->fs->nodes, node) : NULL;

    return path && wants(recorder, path) ? g_steal_pointer(&path) : NULL;
}

bool
yolo_recorder_covers(YoloRecorder *recorder, const YoloNode *node)
{
    g_autofree char *path = recorded_path(recorder, node);

    return path != NULL;
}

bool
yolo_recorders_cover(YoloFs *fs, const YoloNode *node)
{
    if (fs->recorders->count == 0)
        return false;

    YOLO_LOCK_SCOPE(&fs->recorders->lock);
    for (guint i = 0; i < fs->recorders->list->len; i++) {
        if (yolo_recorder_covers(fs->recorders->list->pdata[i], node))
            return true;
    }
    return false;
}

static uint32_t
file_of(YoloRecorder *recorder, const YoloNode *node)
{
    uint64_t id = yolo_node_id(recorder->fs->nodes, node);
    uint32_t file = NOT_RECORDED;
    void *known;

    if (g_hash_table_lookup_extended(recorder->files, &id, NULL, &known))
        return GPOINTER_TO_UINT(known);

    g_autofree char *path = recorded_path(recorder, node);
    if (path && !yolo_trace_add_file(recorder->trace, path, &file, &recorder->failure))
        return NOT_RECORDED;
    recorder->files_read += path != NULL;
    g_hash_table_insert(recorder->files, g_memdup2(&id, sizeof id), GUINT_TO_POINTER(file));
    return file;
}

void
yolo_recorders_note_read(YoloFs *fs, const YoloNode *node, uint64_t offset, uint64_t length)
{
    if (fs->recorders->count == 0 || length == 0)
        return;

    YOLO_LOCK_SCOPE(&fs->recorders->lock);
    for (guint i = 0; i < fs->recorders->list->len; i++) {
        YoloRecorder *recorder = fs->recorders->list->pdata[i];
        bool full = recorder->learning &&
                    yolo_trace_block_count(recorder->trace) >= fs->state->learn_start_blocks;
        uint32_t file = recorder->failure || full ? NOT_RECORDED : file_of(recorder, node);

        if (file != NOT_RECORDED)
            yolo_trace_record_read(recorder->trace, file, offset, length, &recorder->failure);
    }
}

/* Needs the lock. */
static void
add_name(YoloRecorder *recorder, const char *path)
{
    uint32_t file;

    if (!recorder->failure && yolo_trace_check_path(path, NULL) && wants(recorder, path))
        yolo_trace_add_file(recorder->trace, path, &file, &recorder->failure);
}

void
yolo_recorders_note_name(YoloFs *fs, const YoloNode *directory, const char *path)
{
    if (fs->recorders->count == 0)
        return;

    YOLO_LOCK_SCOPE(&fs->recorders->lock);
    for (guint i = 0; i < fs->recorders->list->len; i++) {
        if (sees(fs->recorders->list->pdata[i], directory))
            add_name(fs->recorders->list->pdata[i], path);
    }
}

static void
add_layers(YoloRecorder *recorder, const char *const *layers)
{
    for (; *layers && !recorder->failure; layers++) {
        if (wants(recorder, *layers))
            yolo_trace_add_layer(recorder->trace, *layers, &recorder->failure);
    }
}

uint32_t
yolo_recorders_note_start(YoloFs *fs, const char *const *layers)
{
    YOLO_LOCK_SCOPE(&fs->recorders->lock);
    uint32_t view_id = 0;

    for (guint i = 0; i < fs->recorders->list->len; i++) {
        YoloRecorder *recorder = fs->recorders->list->pdata[i];

        if (!recorder->learning) {
            add_layers(recorder, layers);
            view_id = MAX(view_id, recorder->view_id);
        }
    }
    return view_id;
}

/* The lookup of a cached name never reaches the daemon, so every such name counts as used. */
static void
add_cached_name(YoloNode *node, void *context)
{
    YoloRecorder *recorder = context;
    g_autofree char *path = recorded_path(recorder, node);

    if (path && node->layer) {
        YOLO_LOCK_SCOPE(&recorder->fs->recorders->lock);

        add_name(recorder, path);
    }
}

static YoloRecorder *
recorder_new(YoloFs *fs, const char *const *paths)
{
    YoloRecorder *recorder = g_new(YoloRecorder, 1);

    *recorder = (YoloRecorder){
        .fs = fs,
        .paths = g_strdupv((char **)paths),
        .view_id = ++fs->state->last_view_id,
        .trace = yolo_trace_new(),
        .files = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
    };
    return recorder;
}

static void
enlist(YoloRecorder *recorder)
{
    YoloRecorders *recorders = recorder->fs->recorders;
    YOLO_LOCK_SCOPE(&recorders->lock);

    recorder->exact = !recorder->learning && stop_read_ahead(recorder->fs->state);
    g_ptr_array_add(recorders->list, recorder);
    recorders->count++;
    recorders->captures += !recorder->learning;
}

YoloRecorder *
yolo_recorder_start(YoloFs *fs, const char *const *paths)
{
    YoloRecorder *recorder = recorder_new(fs, paths);

    enlist(recorder);
    yolo_nodes_visit(fs->nodes, add_cached_name, recorder);
    return recorder;
}

YoloRecorder *
yolo_recorder_start_for_layers(YoloFs *fs, const char *const *layers)
{
    YoloRecorder *recorder = recorder_new(fs, (const char *[]){NULL});

    recorder->learning = true;
    add_layers(recorder, layers);
    enlist(recorder);
    return recorder;
}

uint32_t
yolo_recorder_view_id(const YoloRecorder *recorder)
{
    return recorder->view_id;
}

bool
yolo_recorder_is_exact(const YoloRecorder *recorder)
{
    return recorder->exact;
}

static bool
check_limits(const YoloRecorder *recorder, GError **error)
{
    return !recorder->failure ||
           yolo_fail(error, "%s; narrow the capture with --path", recorder->failure->message);
}

bool
yolo_recorder_progress(YoloRecorder *recorder, uint32_t *files, uint64_t *bytes, GError **error)
{
    YOLO_LOCK_SCOPE(&recorder->fs->recorders->lock);

    *files = recorder->files_read;
    *bytes = (uint64_t)yolo_trace_block_count(recorder->trace) * YOLO_BLOCK_SIZE;
    return check_limits(recorder, error);
}

YoloTrace *
yolo_recorder_stop(YoloRecorder *recorder, GError **error)
{
    YoloFs *fs = recorder->fs;

    pthread_mutex_lock(&fs->recorders->lock);
    g_ptr_array_remove(fs->recorders->list, recorder);
    fs->recorders->count--;
    if (!recorder->learning && --fs->recorders->captures == 0)
        restore_read_ahead(fs->state);
    pthread_mutex_unlock(&fs->recorders->lock);

    g_autoptr(YoloTrace) trace = recorder->trace;
    bool whole = check_limits(recorder, error);
    g_clear_error(&recorder->failure);
    g_hash_table_unref(recorder->files);
    g_strfreev(recorder->paths);
    g_free(recorder);
    return whole ? g_steal_pointer(&trace) : NULL;
}
