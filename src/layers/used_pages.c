#include "layers/used_pages.h"

#include "base/io.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)

/* Only this much of a file is looked at. It is the most that a boot image can hold. */
#define MAX_BYTES ((uint64_t)YOLO_MAX_BLOCKS * YOLO_BLOCK_SIZE)

enum {
    /* A fault maps the cached pages in a window of this size, so a smaller file counts whole. */
    FAULT_AROUND = 64 << 10,

    /* A mapping that has been sampled less often may have had little of its use by then. */
    MIN_SAMPLES = 3,

    /* A larger file that is merely cached is not taken whole. A cold start will tell its pages. */
    MAX_GUESS = 32 << 20,

    /* See takes_all_cached(). */
    MAX_CHEAP_GUESS = 4 << 20,
    SETTLED_US = 100000,

    MAX_PROCESSES = 64,
    PAGEMAP_PIECE = 4096,
};

/* What is known of a page. */
enum {
    CACHED_BEFORE = 1,
    MAPPED = 2,
    PINNED = 4,
};

typedef struct {
    size_t count;
    uint8_t *pages; /* NULL for a small file that is not pinned */
    unsigned samples;
    unsigned sampled_in; /* the last round */
    bool settled;        /* by then, no process had mapped anything new for a while */
    bool added;
} File;

struct YoloUsedPages {
    int source_fd;
    size_t page_size;
    GHashTable *pinned; /* by path in the source; NULL for a name without pages */
    GHashTable *opened; /* by the overlay's inode number */
    GArray *processes;
    unsigned round;
    int64_t grew_at;
};

static void
file_free(void *file)
{
    if (file)
        g_free(((File *)file)->pages);
    g_free(file);
}

/* The number of pages of a regular file, and 0 for any other. */
static size_t
count_pages(const YoloUsedPages *used, int fd, uint64_t *inode)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    if (inode)
        *inode = status.st_ino;
    return (MIN((uint64_t)status.st_size, MAX_BYTES) + used->page_size - 1) / used->page_size;
}

/* A byte for each page, which is 1 if the page is cached. `fd` is open for reading. */
static uint8_t *
cached_pages(const YoloUsedPages *used, int fd, size_t count)
{
    uint8_t *pages = g_malloc0(count + 1);
    void *memory = mmap(NULL, count * used->page_size, PROT_NONE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return pages;
    mincore(memory, count * used->page_size, pages);
    munmap(memory, count * used->page_size);
    for (size_t page = 0; page < count; page++)
        pages[page] &= 1;
    return pages;
}

/* Opens only a regular file, since opening anything else can block. */
static uint8_t *
cached_pages_at(const YoloUsedPages *used, const char *path, size_t *count)
{
    g_auto(YoloFd) found = yolo_open_beneath(used->source_fd, path);

    *count = count_pages(used, found, NULL);

    g_auto(YoloFd) fd = *count ? yolo_reopen_unnoticed(found) : -1;
    return cached_pages(used, fd, *count);
}

YoloUsedPages *
yolo_used_pages_new(int source_fd, const YoloTrace *pinned)
{
    YoloUsedPages *used = g_new0(YoloUsedPages, 1);
    size_t run_count;
    const YoloRun *runs = yolo_trace_runs(pinned, &run_count);

    used->source_fd = source_fd;
    used->page_size = (size_t)getpagesize();
    used->pinned = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, file_free);
    used->opened = g_hash_table_new_full(NULL, NULL, NULL, file_free);
    used->processes = g_array_new(FALSE, FALSE, sizeof(pid_t));
    for (uint32_t i = 0; i < yolo_trace_file_count(pinned); i++)
        g_hash_table_insert(used->pinned, (char *)yolo_trace_path(pinned, i), NULL);
    for (size_t i = 0; i < run_count; i++) {
        const char *path = yolo_trace_path(pinned, runs[i].file);
        File *file = g_hash_table_lookup(used->pinned, path);

        if (!file) {
            file = g_new0(File, 1);
            file->pages = cached_pages_at(used, path, &file->count);
            g_hash_table_insert(used->pinned, (char *)path, file);
        }
        for (uint64_t block = runs[i].block; block < runs[i].block + runs[i].count; block++)
            file->pages[MIN(block * YOLO_BLOCK_SIZE / used->page_size, file->count)] |= PINNED;
    }
    return used;
}

void
yolo_used_pages_free(YoloUsedPages *used)
{
    g_hash_table_unref(used->pinned);
    g_hash_table_unref(used->opened);
    g_array_unref(used->processes);
    g_free(used);
}

static void
note_process(YoloUsedPages *used, pid_t pid)
{
    for (guint i = 0; i < used->processes->len; i++) {
        if (g_array_index(used->processes, pid_t, i) == pid)
            return;
    }
    if (pid > 0 && used->processes->len < MAX_PROCESSES)
        g_array_append_val(used->processes, pid);
}

bool
yolo_used_pages_note_open(YoloUsedPages *used, pid_t pid, int fd)
{
    uint64_t inode = 0;
    size_t count = count_pages(used, fd, &inode);

    note_process(used, pid);
    if (count == 0 || g_hash_table_contains(used->opened, GSIZE_TO_POINTER(inode)) ||
        g_hash_table_size(used->opened) == YOLO_MAX_FILES)
        return false;

    File *file = g_new0(File, 1);
    used->grew_at = g_get_monotonic_time();
    file->count = count;
    if (count * used->page_size > FAULT_AROUND)
        file->pages = cached_pages(used, fd, count);
    g_hash_table_insert(used->opened, GSIZE_TO_POINTER(inode), file);
    return true;
}

/* The process maps `count` pages of the file from page `first` on, at page `address`. */
static bool
sample_mapping(File *file, int pagemap, uint64_t address, uint64_t first, uint64_t count)
{
    uint64_t entries[PAGEMAP_PIECE];
    bool grew = false;

    count = MIN(count, file->count - MIN(first, file->count));

    /* A library's last code runs as the process exits, and lies at the ends of its text. */
    if (count > 0) {
        file->pages[first] |= MAPPED;
        file->pages[first + count - 1] |= MAPPED;
    }
    for (uint64_t done = 0; done < count; done += PAGEMAP_PIECE) {
        ssize_t size =
            yolo_pread_all(pagemap, entries, MIN(count - done, PAGEMAP_PIECE) * sizeof *entries,
                           (address + done) * sizeof *entries);

        for (ssize_t i = 0; i < size / (ssize_t)sizeof *entries; i++) {
            uint8_t *page = &file->pages[first + done + (uint64_t)i];

            if (entries[i] & PAGEMAP_PRESENT && !(*page & MAPPED)) {
                *page |= MAPPED;
                grew = true;
            }
        }
    }
    return grew;
}

/* A line is: START-END PERMISSIONS OFFSET DEVICE INODE PATH. */
static bool
sample_line(YoloUsedPages *used, int pagemap, char *line)
{
    char *fields[5];

    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    }

    /* The device is the overlay's or the layer's, depending on the kernel. */
    File *file =
        g_hash_table_lookup(used->opened, GSIZE_TO_POINTER(g_ascii_strtoull(fields[4], NULL, 10)));
    if (!file || !file->pages)
        return false;
    file->samples += file->sampled_in != used->round;
    file->sampled_in = used->round;
    file->settled = g_get_monotonic_time() - used->grew_at > SETTLED_US;

    char *dash;
    uint64_t start = g_ascii_strtoull(fields[0], &dash, 16) / used->page_size;
    uint64_t end = g_ascii_strtoull(dash + (*dash == '-'), NULL, 16) / used->page_size;
    return sample_mapping(file, pagemap, start,
                          g_ascii_strtoull(fields[2], NULL, 16) / used->page_size, end - start);
}

bool
yolo_used_pages_sample(YoloUsedPages *used)
{
    bool grew = false;

    used->round++;
    for (guint i = used->processes->len; i-- > 0;) {
        pid_t pid = g_array_index(used->processes, pid_t, i);
        g_autofree char *maps_path = g_strdup_printf("/proc/%d/maps", pid);
        g_autofree char *pagemap_path = g_strdup_printf("/proc/%d/pagemap", pid);
        g_auto(YoloFd) pagemap = open(pagemap_path, O_RDONLY | O_CLOEXEC);
        g_autofree char *maps = NULL;

        if (pagemap < 0 || !g_file_get_contents(maps_path, &maps, NULL, NULL) || !*maps) {
            g_array_remove_index_fast(used->processes, i);
            continue;
        }
        for (char *rest = maps; rest;)
            grew |= sample_line(used, pagemap, strsep(&rest, "\n"));
    }
    if (grew)
        used->grew_at = g_get_monotonic_time();
    return grew;
}

uint32_t
yolo_used_pages_file_count(const YoloUsedPages *used)
{
    return g_hash_table_size(used->opened);
}

bool
yolo_used_pages_was_opened(const YoloUsedPages *used, uint64_t inode)
{
    return g_hash_table_contains(used->opened, GSIZE_TO_POINTER(inode));
}

static uint8_t
flags_of(const File *file, size_t page)
{
    return file && file->pages && page < file->count ? file->pages[page] : 0;
}

/* Which neighbours a fault maps depends on the address, which differs from start to start. */
static bool
maps_more_than_neighbours(const YoloUsedPages *used, const File *opened, const File *pinned)
{
    size_t reach = MAX(FAULT_AROUND / used->page_size, 1) - 1;

    for (size_t page = 0; page < opened->count; page++) {
        bool explained = !(flags_of(opened, page) & MAPPED) || flags_of(pinned, page) & PINNED;

        for (size_t near = page - MIN(page, reach); !explained && near <= page + reach; near++)
            explained = flags_of(pinned, near) & PINNED;
        if (!explained)
            return true;
    }
    return false;
}

static bool
is_large(const YoloUsedPages *used, const File *file)
{
    return file->count * used->page_size > MAX_GUESS;
}

/*
 * Whether all cached pages of a new file count as used. What a process maps in its last moments is
 * never sampled, so if it ended in the midst of its work, the rest counts too where that costs
 * little.
 */
static bool
takes_all_cached(const YoloUsedPages *used, const File *opened)
{
    size_t mapped = 0;

    if (opened->samples < MIN_SAMPLES)
        return !is_large(used, opened);
    for (size_t page = 0; page < opened->count; page++)
        mapped += (opened->pages[page] & MAPPED) != 0;
    return opened->sampled_in != used->round && !opened->settled &&
           (opened->count * used->page_size <= MAX_CHEAP_GUESS || mapped >= opened->count / 2);
}

/* Turns `pages`, which says what is cached now, into what was used. */
static void
choose_pages(const YoloUsedPages *used, const File *opened, const File *pinned, uint8_t *pages,
             size_t count)
{
    bool takes_mapped = !pinned || maps_more_than_neighbours(used, opened, pinned);
    bool takes_cached = !pinned && takes_all_cached(used, opened);

    /* Readahead can be several times what is used of a large library. */
    bool takes_arrived = pinned || opened->samples < MIN_SAMPLES || !is_large(used, opened);

    for (size_t page = 0; page < count; page++) {
        bool was_cached = flags_of(pinned ? pinned : opened, page) & CACHED_BEFORE;

        /* The kernel may have evicted a page again by now. */
        pages[page] = (was_cached ? takes_cached : pages[page] && takes_arrived) ||
                      (!pinned && !opened->pages) ||
                      (takes_mapped && flags_of(opened, page) & MAPPED) ||
                      flags_of(pinned, page) & PINNED;
    }

    /* Loaders read a file's header before they map it. */
    pages[0] |= !pinned;
}

bool
yolo_used_pages_add(YoloUsedPages *used, const char *path, uint64_t inode, YoloTrace *trace,
                    uint64_t *miss_bytes, GError **error)
{
    File *opened = g_hash_table_lookup(used->opened, GSIZE_TO_POINTER(inode));
    const File *pinned = g_hash_table_lookup(used->pinned, path);
    uint32_t file;
    size_t count;

    if (!yolo_trace_add_file(trace, path, &file, error))
        return false;
    if (!opened || opened->added)
        return true;
    opened->added = true;

    g_autofree uint8_t *pages = cached_pages_at(used, path, &count);
    choose_pages(used, opened, pinned, pages, count);
    for (size_t page = 0; page < count; page++) {
        if (!pages[page])
            continue;
        if (!yolo_trace_add_read(trace, file, page * used->page_size, used->page_size, error))
            return false;
        *miss_bytes += flags_of(pinned, page) & PINNED ? 0 : used->page_size;
    }
    return true;
}

bool
yolo_used_pages_is_pinned(const YoloUsedPages *used, const char *path)
{
    return g_hash_table_contains(used->pinned, path);
}

bool
yolo_used_pages_has_pinned_pages(const YoloUsedPages *used, const char *path)
{
    return g_hash_table_lookup(used->pinned, path) != NULL;
}
