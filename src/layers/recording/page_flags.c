#include "layers/recording/page_flags.h"

#include "base/io.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_EXCLUSIVE (UINT64_C(1) << 56)
#define PAGEMAP_FRAME ((UINT64_C(1) << 55) - 1)

/* A folio has at most this many pages, so none spans two pieces of a file. */
enum {
    PIECE = 512
};

struct YoloPageFlags {
    int pagemap;
    int frames;
    int sink;
};

/*
 * A page that is becoming active has neither mark while it waits in a processor's batch. The kernel
 * empties all those batches when it is told to drop pages that it cannot, such as this program's.
 */
static void
drain_batches(void)
{
    g_auto(YoloFd) self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

    posix_fadvise(self, 0, 0, POSIX_FADV_DONTNEED);
}

YoloPageFlags *
yolo_page_flags_open(void)
{
    YoloPageFlags *flags = g_new(YoloPageFlags, 1);

    flags->pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    flags->frames = open("/proc/kpageflags", O_RDONLY | O_CLOEXEC);
    flags->sink = memfd_create("yolofs-sink", MFD_CLOEXEC);

    /* Two that looked at once would take each other's mappings for a container's. */
    flock(flags->frames, LOCK_EX);
    drain_batches();
    return flags;
}

void
yolo_page_flags_close(YoloPageFlags *flags)
{
    yolo_close(&flags->pagemap);
    yolo_close(&flags->frames);
    yolo_close(&flags->sink);
    g_free(flags);
}

uint8_t *
yolo_cached_pages(int fd, size_t count)
{
    size_t size = count * (size_t)getpagesize();
    uint8_t *pages = g_malloc0(count + 1);
    void *memory = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return pages;
    mincore(memory, size, pages);
    munmap(memory, size);
    for (size_t page = 0; page < count; page++)
        pages[page] &= 1;
    return pages;
}

/* MADV_POPULATE_READ would mark the pages, and a plain load could raise SIGBUS. */
static bool
map_in(const YoloPageFlags *flags, char *memory, const uint8_t *pages, size_t count)
{
    struct iovec bytes[PIECE];
    int wanted = 0;

    for (size_t page = 0; page < count; page++) {
        if (pages[page])
            bytes[wanted++] = (struct iovec){memory + page * (size_t)getpagesize(), 1};
    }
    return wanted > 0 && pwritev(flags->sink, bytes, wanted, 0) > 0;
}

static bool
is_marked(const YoloPageFlags *flags, uint64_t frame, bool previous)
{
    uint64_t bits;

    if (!frame || yolo_pread_all(flags->frames, &bits, sizeof bits, frame * sizeof bits) <= 0)
        return true;

    /* Older kernels show a folio's marks only on its first page. */
    return bits & (1u << KPF_REFERENCED | 1u << KPF_ACTIVE) ||
           (previous && bits & 1u << KPF_COMPOUND_TAIL);
}

static void
keep_used_of_piece(const YoloPageFlags *flags, char *memory, uint8_t *pages, size_t count)
{
    uint64_t first = (uintptr_t)memory / (uintptr_t)getpagesize();
    uint64_t entries[PIECE];
    bool marked = false;

    if (!map_in(flags, memory, pages, count) ||
        yolo_pread_all(flags->pagemap, entries, count * sizeof *entries, first * sizeof *entries) <
            (ssize_t)(count * sizeof *entries))
        return;
    for (size_t page = 0; page < count; page++) {
        marked = pages[page] && entries[page] & PAGEMAP_PRESENT &&
                 (!(entries[page] & PAGEMAP_EXCLUSIVE) ||
                  is_marked(flags, entries[page] & PAGEMAP_FRAME, marked));
        pages[page] = marked;
    }
}

void
yolo_page_flags_keep_used(YoloPageFlags *flags, int fd, uint8_t *pages, size_t count)
{
    size_t page_size = (size_t)getpagesize();
    char *memory = mmap(NULL, count * page_size, PROT_READ, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return;

    /* The first advice stops readahead, and the second keeps the unmapping from marking pages. */
    madvise(memory, count * page_size, MADV_RANDOM);
    for (size_t first = 0; first < count; first += PIECE)
        keep_used_of_piece(flags, memory + first * page_size, pages + first,
                           MIN(count - first, PIECE));
    madvise(memory, count * page_size, MADV_SEQUENTIAL);
    munmap(memory, count * page_size);
}
