#include "mount_list.h"

#include "base/error.h"
#include "base/size.h"
#include "host_mounts.h"
#include "json_fields.h"

#include <stdio.h>

enum {
    ANSWER_MS = 2000
};

/* Each daemon is asked in a thread of its own, so that the waits for hung ones do not add up. */
typedef struct {
    const YoloMountEntry *entry;
    GThread *thread;
    YoloDaemonAnswer answer;
    GVariant *status;
} Query;

static void *
run_query(void *data)
{
    Query *query = data;

    query->answer = yolo_ask_daemon(query->entry, ANSWER_MS, &query->status);
    return NULL;
}

static const char *
state_of(const Query *query, GPtrArray *table)
{
    static const char *const failures[] = {
        [YOLO_DAEMON_DENIED] = "denied",
        [YOLO_DAEMON_DEAD] = "dead",
        [YOLO_DAEMON_UNRESPONSIVE] = "unresponsive",
    };
    gboolean bypass = FALSE;

    if (query->answer != YOLO_DAEMON_ANSWERED)
        return failures[query->answer];
    if (yolo_is_covered(table, query->entry))
        return "hidden";
    g_variant_lookup(query->status, "bypass", "b", &bypass);
    return bypass ? "bypass" : "serving";
}

static JsonObject *
describe(const Query *query, GPtrArray *table)
{
    JsonObject *object = json_object_new();
    g_autofree char *mountpoint = yolo_printable(query->entry->path);
    g_autofree char *source = yolo_printable(query->entry->source);
    YoloMount mount;

    yolo_mount_of(query->entry, &mount);
    json_object_set_string_member(object, "mountpoint", mountpoint);
    json_object_set_string_member(object, "source", source);
    json_object_set_int_member(object, "owner", mount.owner);
    json_object_set_string_member(object, "state", state_of(query, table));
    json_object_set_member(object, "status",
                           query->status ? json_gvariant_serialize(query->status)
                                         : json_node_new(JSON_NODE_NULL));
    return object;
}

static JsonArray *
describe_all(GPtrArray *table)
{
    g_autoptr(GPtrArray) entries = yolo_host_mounts(table);
    g_autofree Query *queries = g_new0(Query, entries->len);
    JsonArray *mounts = json_array_new();

    for (guint i = 0; i < entries->len; i++) {
        queries[i].entry = entries->pdata[i];
        queries[i].thread = g_thread_new("status", run_query, &queries[i]);
    }
    for (guint i = 0; i < entries->len; i++) {
        g_thread_join(queries[i].thread);
        json_array_add_object_element(mounts, describe(&queries[i], table));
        g_clear_pointer(&queries[i].status, g_variant_unref);
    }
    return mounts;
}

static char *
size_cell(JsonObject *status, const char *key)
{
    return status ? yolo_size_format((uint64_t)yolo_json_number(status, key)) : g_strdup("-");
}

static void
print_row(JsonObject *mount, int width)
{
    JsonObject *status = json_object_get_object_member(mount, "status");
    g_autofree char *images =
        status ? g_strdup_printf(
                     "%u", json_array_get_length(json_object_get_array_member(status, "images")))
               : g_strdup("-");
    g_autofree char *ram = size_cell(status, "ram_bytes");
    g_autofree char *hits = size_cell(status, "hit_bytes");
    g_autofree char *misses = size_cell(status, "miss_bytes");

    printf("%-*s  %-12s  %6s  %10s  %10s  %10s  %s\n", width, yolo_json_text(mount, "mountpoint"),
           yolo_json_text(mount, "state"), images, ram, hits, misses,
           yolo_json_text(mount, "source"));
}

static void
print_table(JsonArray *mounts)
{
    int width = (int)strlen("MOUNTPOINT");
    bool has_denied = false;
    bool has_broken = false;

    if (json_array_get_length(mounts) == 0) {
        puts("There are no yolofs mounts; yolofs SOURCE MOUNTPOINT makes one.");
        return;
    }
    for (guint i = 0; i < json_array_get_length(mounts); i++) {
        JsonObject *mount = json_array_get_object_element(mounts, i);
        const char *state = yolo_json_text(mount, "state");

        width = MAX(width, (int)strlen(yolo_json_text(mount, "mountpoint")));
        has_denied |= g_str_equal(state, "denied");
        has_broken |=
            g_strv_contains((const char *[]){"dead", "unresponsive", "hidden", NULL}, state);
    }
    printf("%-*s  %-12s  %6s  %10s  %10s  %10s  %s\n", width, "MOUNTPOINT", "STATE", "IMAGES",
           "RAM", "HITS", "MISSES", "SOURCE");
    for (guint i = 0; i < json_array_get_length(mounts); i++)
        print_row(json_array_get_object_element(mounts, i), width);
    if (has_denied)
        puts("\nOnly root and a mount's owner can see its status.");
    if (has_broken)
        puts("\nyoloctl doctor says how to fix a mount that is dead, unresponsive or hidden.");
}

bool
yolo_print_mount_list(bool as_json, GError **error)
{
    g_autoptr(GPtrArray) table = yolo_mount_table(error);

    if (!table)
        return false;

    g_autoptr(JsonObject) list = json_object_new();
    json_object_set_array_member(list, "mounts", describe_all(table));
    if (as_json)
        yolo_json_print(list);
    else
        print_table(json_object_get_array_member(list, "mounts"));
    return true;
}
