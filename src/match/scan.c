#include "match/scan.h"

#include "base/io.h"
#include "base/listing.h"

#include <string.h>

enum {
    /* Docker's own containerd has its layers six deep. */
    MAX_DEPTH = 6,
    MAX_NAMES = 65536,
    MAX_WATCHED = 256,
    MAX_ARRIVALS = 4096,
    STEP_US = 10000,

    /* Watching pauses this many times as long as it has worked. */
    PAUSE_FACTOR = 20,
};

/* A name in a watched directory that may still be growing. Times are monotonic. */
typedef struct {
    int64_t changed_at;
    int64_t retry_at;
} Arrival;

struct YoloScan {
    const YoloLocationTable *table;
    YoloMatcher *matcher;
    GQueue planned;      /* paths, the shallowest first */
    unsigned names;      /* listed since the plan was last empty */
    bool walked;         /* for the images of `changes` */
    unsigned changes;    /* the table's count at the last walk */
    GHashTable *watched; /* the path of a directory to its fingerprint when it was listed */
    GHashTable *arrivals;
    int64_t worked;
    int64_t polled_at;
};

YoloScan *
yolo_scan_new(const YoloLocationTable *table, YoloMatcher *matcher)
{
    YoloScan *scan = g_new0(YoloScan, 1);

    scan->table = table;
    scan->matcher = matcher;
    scan->watched = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    scan->arrivals = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return scan;
}

/*
 * A mount with no block device of its own is a container's root, this very mount, or a server's.
 * None is asked anything. Podman binds its layers' directory onto itself, which is entered.
 */
static bool
look_at(const YoloScan *scan, const char *path, struct statx *status)
{
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    g_auto(YoloFd) fd = yolo_open_beneath(scan->table->source_fd, strchr(path, '/') ? parent : "");
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
    struct statx above;

    if (fd < 0 || statx(fd, name, flags, STATX_BASIC_STATS | STATX_BTIME, status) < 0 ||
        status->stx_attributes & STATX_ATTR_AUTOMOUNT)
        return false;
    return !(status->stx_attributes & STATX_ATTR_MOUNT_ROOT) || status->stx_dev_major != 0 ||
           (yolo_stat(fd, "", &above) == 0 && above.stx_dev_major == 0 &&
            above.stx_dev_minor == status->stx_dev_minor);
}

static bool
ends_in(const char *path, const char *const *names)
{
    const char *slash = strrchr(path, '/');

    return g_strv_contains(names, slash ? slash + 1 : path);
}

static unsigned
depth_of(const char *path)
{
    unsigned depth = *path != '\0';

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* In microseconds since its last change. */
static int64_t
age_of(const struct statx *status)
{
    return MAX(g_get_real_time() - status->stx_ctime.tv_sec * G_USEC_PER_SEC, 0);
}

static void
note_arrival(YoloScan *scan, const char *path)
{
    struct statx status;

    if (g_hash_table_size(scan->arrivals) < MAX_ARRIVALS &&
        !g_hash_table_contains(scan->arrivals, path) && look_at(scan, path, &status) &&
        age_of(&status) < YOLO_UNPACKING_US) {
        Arrival arrival = {.changed_at = g_get_monotonic_time() - age_of(&status)};

        g_hash_table_insert(scan->arrivals, g_strdup(path), g_memdup2(&arrival, sizeof arrival));
    }
}

/* With `news_only`, it plans nothing, and what is new in it is left to the arrivals. */
static void
list(YoloScan *scan, const char *path, bool news_only)
{
    /* Engines mount layers here for a while: for a container, and under containerd to unpack. */
    static const char *const engines_mounts[] = {"merged", "tmpmounts", NULL};
    g_autoptr(YoloListing) listing = yolo_listing_open(scan->table->source_fd, path);
    bool files = yolo_matcher_seeks_files(scan->matcher);
    bool watch = g_hash_table_size(scan->watched) < MAX_WATCHED ||
                 g_hash_table_contains(scan->watched, path);
    YoloFingerprint before;

    if (!listing || !yolo_fingerprint_take(dirfd(listing), &before))
        return;

    /* A second change within the clock's tick would not show. */
    if (g_get_real_time() - (int64_t)(before.changed / 1000) < G_USEC_PER_SEC / 10)
        before.changed = 0;
    if (watch)
        g_hash_table_insert(scan->watched, g_strdup(path), g_memdup2(&before, sizeof before));
    for (const struct dirent *entry;
         scan->names < MAX_NAMES && (entry = yolo_listing_next(listing)); scan->names++) {
        if ((entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN &&
             (entry->d_type != DT_REG || !files)) ||
            g_strv_contains(engines_mounts, entry->d_name))
            continue;

        g_autofree char *inside = g_build_filename(path, entry->d_name, NULL);
        if (watch)
            note_arrival(scan, inside);
        if (!news_only)
            g_queue_push_tail(&scan->planned, g_steal_pointer(&inside));
    }
}

static void
visit(YoloScan *scan, const char *path)
{
    static const char *const engines_layers[] = {"diff", "fs", NULL};
    YoloMatcher *matcher = scan->matcher;
    struct statx status;

    if (!look_at(scan, path, &status))
        return;

    YoloFingerprint seen = yolo_fingerprint_of(&status);
    if (S_ISREG(status.stx_mode))
        yolo_matcher_try_file(matcher, path, &seen);
    if (!S_ISDIR(status.stx_mode) || yolo_matcher_try_layer(matcher, path) ||
        (yolo_matcher_seeks_layers(matcher) && ends_in(path, engines_layers)))
        return;

    /* One that is watched is listed when it changes. */
    if (depth_of(path) < MAX_DEPTH && !g_hash_table_contains(scan->watched, path))
        list(scan, path, false);
}

static void
begin(YoloScan *scan)
{
    YoloMatcher *matcher = scan->matcher;

    g_queue_clear_full(&scan->planned, g_free);
    g_hash_table_remove_all(scan->watched);
    g_hash_table_remove_all(scan->arrivals);
    scan->names = 0;
    scan->walked = true;
    scan->changes = scan->table->changes;
    if (yolo_matcher_seeks_files(matcher) || yolo_matcher_seeks_layers(matcher))
        list(scan, "", false);
}

bool
yolo_scan_step(YoloScan *scan)
{
    int64_t start = g_get_monotonic_time();

    if (scan->planned.length == 0)
        return false;
    while (scan->planned.length > 0 && g_get_monotonic_time() - start < STEP_US) {
        g_autofree char *path = g_queue_pop_head(&scan->planned);

        visit(scan, path);
    }
    scan->worked += g_get_monotonic_time() - start;
    return true;
}

void
yolo_scan_run(YoloScan *scan)
{
    begin(scan);
    while (yolo_scan_step(scan))
        continue;
    scan->worked = 0;
}

static void
list_changed(YoloScan *scan)
{
    g_autoptr(GPtrArray) changed = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter each;

    g_hash_table_iter_init(&each, scan->watched);
    for (void *path, *listed; g_hash_table_iter_next(&each, &path, &listed);) {
        g_auto(YoloFd) fd = yolo_open_beneath(scan->table->source_fd, path);
        YoloFingerprint now;

        if (fd < 0 || !yolo_fingerprint_take(fd, &now))
            g_hash_table_iter_remove(&each);
        else if (!yolo_fingerprint_equal(&now, listed))
            g_ptr_array_add(changed, g_strdup(path));
    }
    for (guint i = 0; i < changed->len; i++)
        list(scan, changed->pdata[i], true);
}

/* The longer an arrival has been still, the more rarely it is tried. */
static gboolean
plan_arrival(void *path, void *value, void *context)
{
    YoloScan *scan = context;
    Arrival *arrival = value;
    int64_t now = g_get_monotonic_time();
    struct statx status;

    if (now < arrival->retry_at)
        return FALSE;
    if (!look_at(scan, path, &status))
        return TRUE;
    arrival->changed_at = MAX(arrival->changed_at, now - age_of(&status));
    arrival->retry_at = now + (now - arrival->changed_at) / 8;
    g_queue_push_tail(&scan->planned, g_strdup(path));
    return now - arrival->changed_at >= YOLO_UNPACKING_US;
}

void
yolo_scan_poll(YoloScan *scan, bool needed)
{
    int64_t start = g_get_monotonic_time();

    if (scan->planned.length > 0 || start - scan->polled_at < scan->worked * PAUSE_FACTOR)
        return;
    scan->names = 0;
    if (!needed) {
        scan->walked = false;
    } else if (!scan->walked || scan->changes != scan->table->changes) {
        begin(scan);
    } else {
        list_changed(scan);
        g_hash_table_foreach_remove(scan->arrivals, plan_arrival, scan);
    }
    scan->polled_at = start;
    scan->worked = g_get_monotonic_time() - start;
}
