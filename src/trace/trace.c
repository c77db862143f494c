#include "trace/trace.h"

#include <string.h>

#include "base/error.h"

#define GROUP_BLOCKS 64u

/* Which of 64 aligned blocks were read. Only touched groups exist, so a file's size costs nothing.
 */
typedef struct {
    uint64_t number;
    uint64_t seen;
    uint32_t file;
    guint hash;
} Group;

struct YoloTrace {
    GPtrArray *paths;
    GTree *files; /* path to number; a tree, since names that collide in a hash are easy to make */
    GPtrArray *layers;
    GTree *roots; /* a layer's path to its number, from 1 */
    GHashTable *groups;
    uint64_t salt; /* keeps chosen offsets from colliding; nothing iterates over `groups` */
    GArray *runs;
    uint32_t block_count;
    GArray *moments;
    uint32_t timed_count; /* of blocks */
    int64_t began_at;     /* the first recorded read, on the monotonic clock */
};

static guint
group_hash(gconstpointer group)
{
    return ((const Group *)group)->hash;
}

static gboolean
group_equal(gconstpointer first, gconstpointer second)
{
    const Group *a = first;
    const Group *b = second;

    return a->number == b->number && a->file == b->file;
}

static int
compare_paths(gconstpointer a, gconstpointer b)
{
    return strcmp(a, b);
}

YoloTrace *
yolo_trace_new(void)
{
    YoloTrace *trace = g_new0(YoloTrace, 1);

    trace->paths = g_ptr_array_new_with_free_func(g_free);
    trace->files = g_tree_new(compare_paths);
    trace->layers = g_ptr_array_new_with_free_func(g_free);
    trace->roots = g_tree_new(compare_paths);
    trace->groups = g_hash_table_new_full(group_hash, group_equal, g_free, NULL);
    trace->salt = (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    trace->runs = g_array_new(FALSE, FALSE, sizeof(YoloRun));
    trace->moments = g_array_new(FALSE, FALSE, sizeof(YoloMoment));
    return trace;
}

void
yolo_trace_free(YoloTrace *trace)
{
    if (!trace)
        return;
    g_tree_unref(trace->files);
    g_ptr_array_unref(trace->paths);
    g_tree_unref(trace->roots);
    g_ptr_array_unref(trace->layers);
    g_hash_table_unref(trace->groups);
    g_array_unref(trace->runs);
    g_array_unref(trace->moments);
    g_free(trace);
}

static bool
has_plain_components(const char *path)
{
    for (;;) {
        size_t length = strcspn(path, "/");

        if (length <= 2 && strspn(path, ".") == length)
            return false;
        if (!path[length])
            return true;
        path += length + 1;
    }
}

bool
yolo_trace_check_path(const char *path, GError **error)
{
    if (!*path)
        return yolo_fail(error, "a path is empty");
    if (strnlen(path, YOLO_MAX_PATH + 1) > YOLO_MAX_PATH)
        return yolo_fail(error, "a path is longer than the limit of %u bytes", YOLO_MAX_PATH);
    if (has_plain_components(path))
        return true;

    g_autofree char *shown = yolo_printable(path);
    if (*path == '/')
        return yolo_fail(error, "path %s is absolute, not relative to the source", shown);
    return yolo_fail(error, "path %s has an empty, \".\" or \"..\" component", shown);
}

bool
yolo_trace_add_file(YoloTrace *trace, const char *path, uint32_t *file, GError **error)
{
    gpointer known = NULL;

    if (g_tree_lookup_extended(trace->files, path, NULL, &known)) {
        *file = GPOINTER_TO_UINT(known);
        return true;
    }
    if (!yolo_trace_check_path(path, error))
        return false;
    if (trace->paths->len == YOLO_MAX_FILES)
        return yolo_fail(error, "the trace passes the limit of %u files", YOLO_MAX_FILES);

    char *copy = g_strdup(path);
    *file = trace->paths->len;
    g_ptr_array_add(trace->paths, copy);
    g_tree_insert(trace->files, copy, GUINT_TO_POINTER(*file));
    return true;
}

bool
yolo_trace_add_layer(YoloTrace *trace, const char *path, GError **error)
{
    if (g_tree_lookup(trace->roots, path))
        return true;
    if (!yolo_trace_check_path(path, error))
        return false;
    if (trace->layers->len == YOLO_MAX_LAYERS)
        return yolo_fail(error, "the trace passes the limit of %u layers", YOLO_MAX_LAYERS);

    char *copy = g_strdup(path);
    g_ptr_array_add(trace->layers, copy);
    g_tree_insert(trace->roots, copy, GUINT_TO_POINTER(trace->layers->len));
    return true;
}

uint32_t
yolo_trace_root_of(const YoloTrace *trace, const char *path, const char **rest)
{
    for (const char *slash = path; trace->layers->len > 0 && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *directory = g_strndup(path, (size_t)(slash - path));
        uint32_t root = GPOINTER_TO_UINT(g_tree_lookup(trace->roots, directory));

        if (root) {
            *rest = slash + 1;
            return root;
        }
    }
    *rest = path;
    return 0;
}

static Group
group_key(const YoloTrace *trace, uint32_t file, uint64_t number)
{
    /* A group's number has at most 45 bits. */
    uint64_t mixed = (number ^ (uint64_t)file << 44) * trace->salt;

    return (Group){.number = number, .file = file, .hash = (guint)(mixed >> 32)};
}

/* The bits of group `number` that lie between blocks `first` and `last`, both included. */
static uint64_t
group_mask(uint64_t number, uint64_t first, uint64_t last)
{
    uint64_t mask = UINT64_MAX;

    if (number == first / GROUP_BLOCKS)
        mask &= UINT64_MAX << first % GROUP_BLOCKS;
    if (number == last / GROUP_BLOCKS)
        mask &= UINT64_MAX >> (GROUP_BLOCKS - 1 - last % GROUP_BLOCKS);
    return mask;
}

static bool
has_room(const YoloTrace *trace, uint32_t file, uint64_t first, uint64_t last)
{
    uint64_t room = YOLO_MAX_BLOCKS - trace->block_count;
    uint64_t needed = last - first + 1;

    if (needed > YOLO_MAX_BLOCKS)
        return false;
    for (uint64_t n = first / GROUP_BLOCKS; needed > room && n <= last / GROUP_BLOCKS; n++) {
        Group key = group_key(trace, file, n);
        const Group *group = g_hash_table_lookup(trace->groups, &key);

        if (group)
            needed -= (uint64_t)__builtin_popcountll(group->seen & group_mask(n, first, last));
    }
    return needed <= room;
}

static void
append_run(YoloTrace *trace, uint32_t file, uint64_t block, uint32_t count)
{
    GArray *runs = trace->runs;
    YoloRun *last = runs->len ? &g_array_index(runs, YoloRun, runs->len - 1) : NULL;

    if (last && last->file == file && last->block + last->count == block) {
        last->count += count;
    } else {
        YoloRun run = {.file = file, .count = count, .block = block};

        g_array_append_val(runs, run);
    }
    trace->block_count += count;
}

static bool
add_blocks(YoloTrace *trace, uint32_t file, uint64_t first, uint64_t last, GError **error)
{
    if (!has_room(trace, file, first, last))
        return yolo_fail(error, "the trace passes the limit of %u blocks (%u GiB)", YOLO_MAX_BLOCKS,
                         YOLO_MAX_BLOCKS / ((1u << 30) / YOLO_BLOCK_SIZE));

    for (uint64_t n = first / GROUP_BLOCKS; n <= last / GROUP_BLOCKS; n++) {
        Group key = group_key(trace, file, n);
        Group *group = g_hash_table_lookup(trace->groups, &key);

        if (!group) {
            group = g_memdup2(&key, sizeof key);
            g_hash_table_add(trace->groups, group);
        }

        uint64_t fresh = group_mask(n, first, last) & ~group->seen;
        group->seen |= fresh;
        while (fresh) {
            /* Adding the lowest bit carries through the run of ones that it begins. */
            uint64_t run = fresh & ~(fresh + (fresh & -fresh));

            append_run(trace, file, n * GROUP_BLOCKS + (unsigned)__builtin_ctzll(run),
                       (uint32_t)__builtin_popcountll(run));
            fresh &= ~run;
        }
    }
    return true;
}

bool
yolo_trace_add_read(YoloTrace *trace, uint32_t file, uint64_t offset, uint64_t length,
                    GError **error)
{
    g_assert(file < trace->paths->len);

    if (length == 0)
        return true;
    if (offset > INT64_MAX || length - 1 > INT64_MAX - offset)
        return yolo_fail(error, "a read ends past the largest offset that a file can have");
    return add_blocks(trace, file, offset / YOLO_BLOCK_SIZE,
                      (offset + length - 1) / YOLO_BLOCK_SIZE, error);
}

void
yolo_trace_add_moment(YoloTrace *trace, YoloMoment moment)
{
    GArray *moments = trace->moments;
    YoloMoment *last = moments->len ? &g_array_index(moments, YoloMoment, moments->len - 1) : NULL;

    moment.count = MIN(moment.count, trace->block_count - trace->timed_count);
    trace->timed_count += moment.count;
    if (last && moment.milliseconds - moment.milliseconds / 1024 <= last->milliseconds)
        last->count += moment.count;
    else if (moment.count > 0)
        g_array_append_val(moments, moment);
}

bool
yolo_trace_record_read(YoloTrace *trace, uint32_t file, uint64_t offset, uint64_t length,
                       GError **error)
{
    int64_t now = g_get_monotonic_time();

    if (trace->block_count == 0)
        trace->began_at = now;
    if (!yolo_trace_add_read(trace, file, offset, length, error))
        return false;

    int64_t milliseconds = MIN((now - trace->began_at) / 1000, UINT32_MAX);
    yolo_trace_add_moment(trace, (YoloMoment){UINT32_MAX, (uint32_t)milliseconds});
    return true;
}

/* Takes the first `blocks` of the other's. */
static bool
merge(YoloTrace *trace, const YoloTrace *other, uint32_t blocks, GError **error)
{
    g_autofree uint32_t *files = g_new0(uint32_t, other->paths->len);
    bool was_empty = trace->block_count == 0;

    for (uint32_t i = 0; i < other->layers->len; i++) {
        if (!yolo_trace_add_layer(trace, yolo_trace_layer(other, i), error))
            return false;
    }
    for (uint32_t i = 0; i < other->paths->len; i++) {
        if (!yolo_trace_add_file(trace, yolo_trace_path(other, i), &files[i], error))
            return false;
    }
    for (guint i = 0; i < other->runs->len && blocks > 0; i++) {
        YoloRun run = g_array_index(other->runs, YoloRun, i);

        run.count = MIN(run.count, blocks);
        blocks -= run.count;
        if (!add_blocks(trace, files[run.file], run.block, run.block + run.count - 1, error))
            return false;
    }
    for (guint i = 0; was_empty && i < other->moments->len; i++)
        yolo_trace_add_moment(trace, g_array_index(other->moments, YoloMoment, i));
    return true;
}

bool
yolo_trace_merge(YoloTrace *trace, const YoloTrace *other, GError **error)
{
    return merge(trace, other, UINT32_MAX, error);
}

YoloTrace *
yolo_trace_head(const YoloTrace *trace, uint32_t blocks)
{
    YoloTrace *head = yolo_trace_new();

    merge(head, trace, blocks, NULL);
    return head;
}

bool
yolo_trace_has_file(const YoloTrace *trace, const char *path)
{
    return g_tree_lookup_extended(trace->files, path, NULL, NULL);
}

uint32_t
yolo_trace_file_count(const YoloTrace *trace)
{
    return trace->paths->len;
}

const char *
yolo_trace_path(const YoloTrace *trace, uint32_t file)
{
    return g_ptr_array_index(trace->paths, file);
}

uint32_t
yolo_trace_block_count(const YoloTrace *trace)
{
    return trace->block_count;
}

uint32_t
yolo_trace_layer_count(const YoloTrace *trace)
{
    return trace->layers->len;
}

const char *
yolo_trace_layer(const YoloTrace *trace, uint32_t layer)
{
    return g_ptr_array_index(trace->layers, layer);
}

const YoloRun *
yolo_trace_runs(const YoloTrace *trace, size_t *count)
{
    *count = trace->runs->len;
    return (const YoloRun *)(const void *)trace->runs->data;
}

const YoloMoment *
yolo_trace_moments(const YoloTrace *trace, size_t *count)
{
    *count = trace->moments->len;
    return (const YoloMoment *)(const void *)trace->moments->data;
}
