#include "bind/bound_files_private.h"

#include "base/error.h"
#include "base/io.h"

#include <errno.h>
#include <string.h>

/* Each is examined once a second. */
enum {
    MAX_PINS = 4096
};

static guint
hash_file(const void *key)
{
    return g_int64_hash(&((const YoloFingerprint *)key)->inode);
}

static gboolean
equal_files(const void *a, const void *b)
{
    return yolo_fingerprint_same_file(a, b);
}

YoloServed *
yolo_served_new(const char *store, YoloDescriptors *descriptors)
{
    YoloServed *served = g_new0(YoloServed, 1);

    served->store = store;
    served->collects_wants = true;
    served->descriptors = descriptors;
    served->files = g_hash_table_new(hash_file, equal_files);
    served->vouched = g_hash_table_new_full(hash_file, equal_files, g_free, NULL);
    served->residents = g_ptr_array_new();
    served->sizes = g_hash_table_new(NULL, NULL);
    served->paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    sem_init(&served->wake, 0, 0);
    pthread_rwlock_init(&served->lock, NULL);
    return served;
}

YoloServedFile *
yolo_served_file_ref(YoloServedFile *file)
{
    file->references++;
    return file;
}

void
yolo_served_file_unref(YoloServedFile *file)
{
    if (--file->references > 0)
        return;
    if (file->pin)
        file->owner->pins--;
    yolo_spare_free(file->pin);
    g_clear_pointer(&file->map, yolo_map_unref);
    g_ptr_array_unref(file->members);
    g_free(file);
}

static bool
is_serving(const YoloMember *member)
{
    return member->binding->state == YOLO_BINDING_SERVED;
}

static void
rebuild_map(YoloServedFile *file)
{
    g_autoptr(GPtrArray) serving = g_ptr_array_new();

    for (guint i = 0; i < file->members->len; i++) {
        if (is_serving(file->members->pdata[i]))
            g_ptr_array_add(serving, file->members->pdata[i]);
    }
    g_clear_pointer(&file->map, yolo_map_unref);
    if (serving->len > 0)
        file->map = yolo_map_new(serving, &file->fingerprint, file->version, ++file->owner->serial);
}

static void
unlink_member(YoloMember *member)
{
    if (is_serving(member))
        member->binding->state = YOLO_BINDING_KNOWN;
    member->served = NULL;
    member->equal_count = 0;
}

/* Takes the file out of the table. The caller gets the table's reference. */
static YoloServedFile *
drop(YoloServed *served, YoloServedFile *file)
{
    for (guint i = 0; i < file->members->len; i++) {
        unlink_member(file->members->pdata[i]);
        yolo_served_make_due(served, file->members->pdata[i]);
    }
    g_ptr_array_set_size(file->members, 0);
    g_hash_table_remove(served->files, &file->fingerprint);
    return file;
}

/* Returns the member's file, dropped, if no other member has it. */
static YoloServedFile *
detach(YoloServed *served, YoloMember *member)
{
    YoloServedFile *file = member->served;

    if (!file)
        return NULL;
    unlink_member(member);
    g_ptr_array_remove(file->members, member);
    rebuild_map(file);
    return file->members->len == 0 ? drop(served, file) : NULL;
}

static void
attach(YoloServed *served, YoloMember *member, const YoloFingerprint *fingerprint)
{
    YoloServedFile *file = g_hash_table_lookup(served->files, fingerprint);

    if (!file) {
        file = g_new(YoloServedFile, 1);
        *file = (YoloServedFile){
            .references = 1,
            .owner = served,
            .fingerprint = *fingerprint,
            .previous = *fingerprint,
            .version = ++served->serial,
            .members = g_ptr_array_new(),
        };
        g_hash_table_insert(served->files, &file->fingerprint, file);
    }
    g_ptr_array_add(file->members, member);
    member->served = file;
}

static void
start_serving(YoloMember *member)
{
    member->binding->fingerprint = member->served->fingerprint;
    member->binding->state = YOLO_BINDING_SERVED;
    member->equal_count = 0;
    for (uint32_t position = 0; position < member->block_count; position++)
        member->equal_count += yolo_binding_is_equal(member->binding, position);
    g_clear_pointer(&member->reason, g_free);
    rebuild_map(member->served);
}

YoloMap *
yolo_served_map(YoloServed *served, const YoloFingerprint *file)
{
    pthread_rwlock_rdlock(&served->lock);
    const YoloServedFile *found = g_hash_table_lookup(served->files, file);

    /* A layer's open file holds no descriptor, so its inode number can pass to another. */
    bool served_now = found && found->map && found->fingerprint.birth == file->birth;
    YoloMap *map = served_now ? yolo_map_ref(found->map) : NULL;
    pthread_rwlock_unlock(&served->lock);
    return map;
}

static YoloServedFile *
find_outdated(YoloServed *served, const YoloFingerprint *seen)
{
    YoloServedFile *file = g_hash_table_lookup(served->files, seen);

    if (file && file->touched)
        return file->unleased && !yolo_fingerprint_same_data(seen, &file->fingerprint) ? file
                                                                                       : NULL;
    if (!file || yolo_fingerprint_equal(seen, &file->fingerprint) ||
        yolo_fingerprint_equal(seen, &file->previous))
        return NULL;
    return file;
}

void
yolo_served_check(YoloServed *served, const YoloFingerprint *seen)
{
    pthread_rwlock_rdlock(&served->lock);
    bool outdated = find_outdated(served, seen) != NULL;
    pthread_rwlock_unlock(&served->lock);
    if (!outdated)
        return;

    pthread_rwlock_wrlock(&served->lock);
    YoloServedFile *file = find_outdated(served, seen);
    g_autoptr(YoloServedFile) dropped = file ? drop(served, file) : NULL;
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_check_mount(YoloServed *served, const YoloFingerprint *file, uint64_t instance)
{
    pthread_rwlock_wrlock(&served->lock);
    YoloServedFile *found = g_hash_table_lookup(served->files, file);
    g_autoptr(YoloServedFile) dropped =
        found && found->inner_mount != instance ? drop(served, found) : NULL;
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_withdraw(YoloServed *served, const YoloFingerprint *file)
{
    pthread_rwlock_wrlock(&served->lock);
    YoloServedFile *found = g_hash_table_lookup(served->files, file);
    g_autoptr(YoloServedFile) dropped = found ? drop(served, found) : NULL;
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_add(YoloServed *served, YoloResident *resident)
{
    pthread_rwlock_wrlock(&served->lock);
    g_ptr_array_add(served->residents, resident);
    for (uint32_t file = 0; file < resident->index->file_count; file++) {
        YoloMember *member = &resident->rows[0][file];
        const YoloFingerprint *bound = &member->binding->fingerprint;
        const YoloServedFile *other = g_hash_table_lookup(served->files, bound);

        /* They differ if the predecessor died halfway through a touch. */
        if (is_serving(member) && (!other || yolo_fingerprint_equal(&other->fingerprint, bound))) {
            attach(served, member, bound);
            start_serving(member);
        } else {
            unlink_member(member);
        }
        yolo_served_make_due(served, member);
    }
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_remove(YoloServed *served, YoloResident *resident)
{
    for (size_t i = 0; i < yolo_resident_member_count(resident); i++) {
        pthread_rwlock_wrlock(&served->lock);
        g_autoptr(YoloServedFile) dropped = detach(served, yolo_resident_member(resident, i));
        pthread_rwlock_unlock(&served->lock);
    }
    pthread_rwlock_wrlock(&served->lock);
    g_ptr_array_remove(served->residents, resident);
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_move(YoloServed *served, YoloMember *member, const char *path)
{
    GHashTable *by_path = member->resident->by_path;

    if (g_strcmp0(member->path, path) == 0)
        return;
    pthread_rwlock_wrlock(&served->lock);

    /* What it serves stays right, and may be the same file by a new name. */
    g_autoptr(YoloServedFile) dropped = path ? NULL : detach(served, member);
    if (member->path && g_hash_table_lookup(by_path, member->path) == member)
        g_hash_table_remove(by_path, member->path);
    g_clear_pointer(&member->reason, g_free);
    g_free(member->path);
    member->path = g_strdup(path);
    if (path) {
        g_hash_table_replace(by_path, member->path, member);
        yolo_served_make_due(served, member);
    }
    pthread_rwlock_unlock(&served->lock);
}

static void
pin(YoloServed *served, YoloServedFile *file, int fd)
{
    int pinned = file->pin || served->pins >= MAX_PINS ? -1 : yolo_reopen(fd, O_PATH);

    if (pinned < 0)
        return;
    served->pins++;
    file->pin = yolo_spare_new(served->descriptors, YOLO_SPARE_PIN, pinned, NULL);
}

YoloClaim
yolo_served_claim(YoloServed *served, YoloMember *member, int fd, YoloFileHome home,
                  const YoloFingerprint *seen)
{
    g_autoptr(YoloServedFile) outdated = NULL;
    g_autoptr(YoloServedFile) left = NULL;
    YoloClaim claim = YOLO_CLAIM_SERVED;

    if (home.inner_mount)
        yolo_served_check_mount(served, seen, home.inner_mount);
    pthread_rwlock_wrlock(&served->lock);
    YoloServedFile *file = g_hash_table_lookup(served->files, seen);
    if (!file || member->served != file || find_outdated(served, seen)) {
        if (file && !yolo_fingerprint_equal(&file->fingerprint, seen))
            outdated = drop(served, file);
        left = detach(served, member);
        attach(served, member, seen);
        member->served->inner_mount = home.inner_mount;
        member->due = false;
        claim = yolo_binding_applies(member->binding, home.epoch, seen) ? YOLO_CLAIM_KNOWN
                                                                        : YOLO_CLAIM_UNKNOWN;
    }
    g_autoptr(YoloServedFile) claimed = yolo_served_file_ref(member->served);
    pthread_rwlock_unlock(&served->lock);

    /* A descriptor would keep an inner mount from being unmounted. */
    if (!member->in_layer && !home.inner_mount)
        pin(served, claimed, fd);
    return claim;
}

bool
yolo_served_publish(YoloServed *served, YoloMember *member)
{
    pthread_rwlock_wrlock(&served->lock);
    bool claimed = member->served != NULL;
    if (claimed)
        start_serving(member);
    pthread_rwlock_unlock(&served->lock);
    return claimed;
}

void
yolo_served_give_up(YoloServed *served, YoloMember *member, const GError *why)
{
    pthread_rwlock_wrlock(&served->lock);
    g_autoptr(YoloServedFile) dropped = detach(served, member);
    g_free(member->reason);
    member->reason = g_strdup(why->message);

    /* With no wake-up: it is tried again when the wait runs out. */
    if (g_error_matches(why, G_IO_ERROR, G_IO_ERROR_BUSY) ||
        g_error_matches(why, G_IO_ERROR, G_IO_ERROR_TOO_MANY_OPEN_FILES)) {
        member->due = true;
        served->any_due = true;
    }
    pthread_rwlock_unlock(&served->lock);
}

void
yolo_served_remember(YoloServed *served, const YoloMember *member)
{
    pthread_rwlock_rdlock(&served->lock);
    g_autofree YoloBinding *copy =
        g_memdup2(member->binding, yolo_binding_size(member->block_count));
    pthread_rwlock_unlock(&served->lock);

    bool failing = !yolo_member_remember(member, copy, served->store);
    if (!atomic_exchange(&served->store_failing, failing) && failing)
        g_warning("cannot save bindings in %s/.state: %s; files will be compared again at the "
                  "next mount",
                  served->store, g_strerror(errno));
}

void
yolo_served_learn(YoloServed *served, YoloMember *member, YoloBinding *binding)
{
    size_t start = offsetof(YoloBinding, checksum);

    pthread_rwlock_wrlock(&served->lock);
    member->binding->state = YOLO_BINDING_NONE;
    memcpy((char *)member->binding + start, (char *)binding + start,
           yolo_binding_size(member->block_count) - start);
    member->binding->state = YOLO_BINDING_KNOWN;
    pthread_rwlock_unlock(&served->lock);
    yolo_served_remember(served, member);
}

void
yolo_served_poll(YoloServed *served)
{
    g_autoptr(GPtrArray) pinned =
        g_ptr_array_new_with_free_func((GDestroyNotify)yolo_served_file_unref);
    GHashTableIter files;

    pthread_rwlock_rdlock(&served->lock);
    g_hash_table_iter_init(&files, served->files);
    for (void *file; g_hash_table_iter_next(&files, NULL, &file);) {
        if (((YoloServedFile *)file)->pin)
            g_ptr_array_add(pinned, yolo_served_file_ref(file));
    }
    pthread_rwlock_unlock(&served->lock);

    for (guint i = 0; i < pinned->len; i++) {
        const YoloServedFile *file = pinned->pdata[i];
        int fd = yolo_spare_get(file->pin);
        struct statx status;

        if (fd < 0)
            continue;

        int result = yolo_stat(fd, "", &status);
        yolo_spare_put(file->pin);
        if (result < 0 || status.stx_nlink == 0) {
            yolo_served_withdraw(served, &file->fingerprint);
        } else {
            YoloFingerprint seen = yolo_fingerprint_of(&status);

            yolo_served_check(served, &seen);
        }
    }
}

static char *
explain(const YoloMember *member)
{
    const YoloImageFile *file = &member->resident->index->files[member->file];
    g_autofree char *path = yolo_printable(member->path ? member->path : file->path);

    if (!member->path)
        return g_strdup_printf("%s: its layer is not in the source", path);
    if (is_serving(member))
        return g_strdup_printf("%s: %u of %u blocks differ from the source; capture it again", path,
                               member->block_count - member->equal_count, member->block_count);
    return g_strdup_printf("%s: %s", path, member->reason ? member->reason : "not yet compared");
}

/* Of the members for this file, the one that serves most. */
static const YoloMember *
best_member(const YoloResident *resident, uint32_t file)
{
    const YoloMember *best = &resident->rows[0][file];

    for (uint32_t row = 1; row < resident->row_count; row++) {
        const YoloMember *member = &resident->rows[row][file];

        if (!best->path || member->equal_count > best->equal_count)
            best = member;
    }
    return best;
}

YoloServedSummary
yolo_served_summarize(YoloServed *served, const YoloResident *resident)
{
    YoloServedSummary summary = {0};

    pthread_rwlock_rdlock(&served->lock);
    for (uint32_t file = 0; file < resident->index->file_count; file++) {
        const YoloMember *member = best_member(resident, file);

        summary.bound_files += member->equal_count > 0;
        summary.bound_blocks += member->equal_count;
        if (!summary.reason && member->equal_count < member->block_count)
            summary.reason = explain(member);
    }
    pthread_rwlock_unlock(&served->lock);
    return summary;
}
