#include "bind/snapshot.h"

#include "base/error.h"
#include "base/io.h"
#include "image/writer.h"
#include "store/stable.h"
#include "store/store.h"

#include <unistd.h>

#define GONE UINT64_MAX

enum {
    PIECE_BLOCKS = 256,
    MAX_NOTES = 10
};

/* A run of the trace, and where its first block comes in first-read order. */
typedef struct {
    YoloRun run;
    uint32_t position;
} Placed;

/*
 * The source is read in offset order, and the image is written in first-read order. Between the
 * two, the blocks wait in an unnamed file in the store, so that a large capture takes no RAM.
 */
typedef struct {
    int source_fd;
    int spool;
    const char *store;
    GArray *sizes;
    YoloSnapshot *snapshot;
    YoloSyncer syncer;
} Job;

void
yolo_snapshot_free(YoloSnapshot *snapshot)
{
    yolo_trace_free(snapshot->trace);
    g_ptr_array_unref(snapshot->bindings);
    g_free(snapshot);
}

/* The size of each file of the trace that was read, or GONE. */
static uint64_t *
measure_files(const Job *job, const YoloTrace *trace, GPtrArray *notes)
{
    uint64_t *sizes = g_new0(uint64_t, yolo_trace_file_count(trace));
    g_autofree bool *was_read = g_new0(bool, yolo_trace_file_count(trace));
    size_t count;
    const YoloRun *runs = yolo_trace_runs(trace, &count);
    unsigned gone = 0;

    for (size_t i = 0; i < count; i++)
        was_read[runs[i].file] = true;
    for (uint32_t file = 0; file < yolo_trace_file_count(trace); file++) {
        if (!was_read[file])
            continue;

        const char *path = yolo_trace_path(trace, file);
        g_autoptr(GError) error = NULL;
        YoloFingerprint fingerprint;
        g_auto(YoloFd) fd = yolo_stable_open(job->source_fd, path, &fingerprint, &error);

        if (fd >= 0) {
            sizes[file] = fingerprint.size;
            continue;
        }
        sizes[file] = GONE;
        if (gone++ < MAX_NOTES) {
            g_autofree char *shown = yolo_printable(path);

            g_ptr_array_add(notes, g_strdup_printf("%s is left out: %s", shown, error->message));
        }
    }
    if (gone > MAX_NOTES)
        g_ptr_array_add(notes, g_strdup_printf("%u more files are left out", gone - MAX_NOTES));
    return sizes;
}

static bool
keep_what_exists(Job *job, const YoloTrace *trace, GPtrArray *notes, GError **error)
{
    g_autofree uint64_t *sizes = measure_files(job, trace, notes);
    YoloTrace *kept = job->snapshot->trace;
    size_t count;
    const YoloRun *runs = yolo_trace_runs(trace, &count);

    for (size_t i = 0; i < count; i++) {
        uint64_t size = sizes[runs[i].file];
        uint64_t start = runs[i].block * YOLO_BLOCK_SIZE;
        uint64_t end = MIN(start + (uint64_t)runs[i].count * YOLO_BLOCK_SIZE, size);
        uint32_t file;

        if (size == GONE || start >= end)
            continue;
        if (!yolo_trace_add_file(kept, yolo_trace_path(trace, runs[i].file), &file, error) ||
            !yolo_trace_add_read(kept, file, start, end - start, error))
            return false;
        if (file == job->sizes->len)
            g_array_append_val(job->sizes, size);
    }
    if (job->sizes->len == 0)
        return yolo_fail(error, "none of the files that were read is left");

    /* Names come after the files with blocks, so those have the same numbers in the image. */
    for (uint32_t file = 0, unused; file < yolo_trace_file_count(trace); file++) {
        if (sizes[file] != GONE)
            yolo_trace_add_file(kept, yolo_trace_path(trace, file), &unused, NULL);
    }
    for (uint32_t layer = 0; layer < yolo_trace_layer_count(trace); layer++)
        yolo_trace_add_layer(kept, yolo_trace_layer(trace, layer), NULL);
    yolo_trace_copy_times(kept, trace);
    return true;
}

static int
compare_placed(const void *left, const void *right)
{
    const YoloRun *a = &((const Placed *)left)->run;
    const YoloRun *b = &((const Placed *)right)->run;

    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->block > b->block) - (a->block < b->block);
}

static GArray *
sort_runs(const YoloTrace *trace)
{
    GArray *sorted = g_array_new(FALSE, FALSE, sizeof(Placed));
    size_t count;
    const YoloRun *runs = yolo_trace_runs(trace, &count);
    uint32_t position = 0;

    for (size_t i = 0; i < count; position += runs[i++].count) {
        Placed placed = {runs[i], position};

        g_array_append_val(sorted, placed);
    }
    g_array_sort(sorted, compare_placed);
    return sorted;
}

static bool
spool_run(const Job *job, int fd, const Placed *placed, GError **error)
{
    g_autofree uint8_t *data = g_malloc_n(MIN(placed->run.count, PIECE_BLOCKS), YOLO_BLOCK_SIZE);

    for (uint32_t done = 0; done < placed->run.count; done += PIECE_BLOCKS) {
        size_t blocks = MIN(placed->run.count - done, PIECE_BLOCKS);

        if (yolo_stable_read(fd, data, placed->run.block + done, blocks, error) < 0)
            return false;
        if (!yolo_pwrite_all(job->spool, data, blocks * YOLO_BLOCK_SIZE,
                             (uint64_t)(placed->position + done) * YOLO_BLOCK_SIZE))
            return yolo_fail_errno(error, "cannot write to the store %s", job->store);
    }
    return true;
}

static bool
spool_file(Job *job, const Placed *runs, size_t count, GError **error)
{
    uint32_t file = runs->run.file;
    YoloFingerprint fingerprint;
    g_auto(YoloFd) fd = yolo_stable_open(
        job->source_fd, yolo_trace_path(job->snapshot->trace, file), &fingerprint, error);
    if (fd < 0)
        return false;

    bool stable = fingerprint.size == g_array_index(job->sizes, uint64_t, file) &&
                  yolo_stable_await(fd, &fingerprint, NULL) && !yolo_filesystem_hides_writes(fd) &&
                  yolo_stable_sync(&job->syncer, fd, &fingerprint, NULL);
    uint32_t blocks = 0;
    for (size_t i = 0; i < count; i++) {
        if (!spool_run(job, fd, &runs[i], error))
            return false;
        blocks += runs[i].run.count;
    }

    YoloBinding *binding = NULL;
    if (stable && yolo_stable_confirm(fd, &fingerprint, NULL)) {
        binding = yolo_binding_new(file, blocks, 0, &fingerprint);
        for (uint32_t position = 0; position < blocks; position++)
            yolo_binding_set_equal(binding, position);
    }
    g_ptr_array_add(job->snapshot->bindings, binding);
    return true;
}

static bool
spool_files(Job *job, GError **error)
{
    g_autoptr(GArray) sorted = sort_runs(job->snapshot->trace);
    const Placed *runs = (const Placed *)sorted->data;

    for (guint first = 0, end = 0; first < sorted->len; first = end) {
        while (end < sorted->len && runs[end].run.file == runs[first].run.file)
            end++;
        if (!spool_file(job, runs + first, end - first, error)) {
            g_autofree char *path =
                yolo_printable(yolo_trace_path(job->snapshot->trace, runs[first].run.file));

            g_prefix_error(error, "%s: ", path);
            return false;
        }
    }
    return true;
}

static bool
read_spooled(void *context, uint32_t position, uint8_t *block, GError **error)
{
    const Job *job = context;

    return yolo_stable_read(job->spool, block, position, 1, error) >= 0;
}

static int
open_spool(const char *store, GError **error)
{
    g_autofree char *path = g_build_filename(store, ".spool-XXXXXX", NULL);
    int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);

    if (fd < 0)
        yolo_fail_errno(error, "cannot write to the store %s", store);
    else
        unlink(path);
    return fd;
}

YoloSnapshot *
yolo_snapshot_write(int source_fd, const YoloTrace *trace, const char *store, const char *name,
                    GPtrArray *notes, GError **error)
{
    g_auto(YoloFd) directory = yolo_store_open_writable(store, error);
    g_auto(YoloFd) spool = directory < 0 ? -1 : open_spool(store, error);

    if (spool < 0)
        return NULL;

    g_autoptr(YoloSnapshot) snapshot = g_new0(YoloSnapshot, 1);
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    Job job = {source_fd, spool, store, sizes, snapshot, {0}};

    snapshot->trace = yolo_trace_new();
    snapshot->bindings = g_ptr_array_new_with_free_func(g_free);
    if (!keep_what_exists(&job, trace, notes, error) || !spool_files(&job, error))
        return NULL;

    g_autofree char *file_name = yolo_store_file_name(name);
    YoloImageInput input = {snapshot->trace, (const uint64_t *)sizes->data, read_spooled, &job};
    if (!yolo_image_write(directory, file_name, &input, &snapshot->digest, error))
        return NULL;
    return g_steal_pointer(&snapshot);
}
