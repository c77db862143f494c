/*
 * yoloctl load, unload and remove. They say on stdout what they did, so that an empty stderr still
 * tells a script that nothing was wrong.
 */
#include "command.h"

#include "base/error.h"
#include "base/io.h"
#include "base/size.h"
#include "control/client.h"
#include "json_fields.h"

#include <signal.h>
#include <stdio.h>

/* Returns the mountpoint, followed by the names. */
static GStrv
parse(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(GStrv) arguments = yolo_command_parse(command, NULL, argv, error);

    if (!arguments)
        return NULL;
    for (char **name = arguments + 1; *name; name++) {
        if (!yolo_parse_image_name(*name, error))
            return NULL;
    }
    return g_steal_pointer(&arguments);
}

static bool
is_ready(JsonObject *image)
{
    return g_strcmp0(yolo_json_text(image, "state"), "ready") == 0;
}

static void
report_image(JsonObject *image)
{
    const char *name = yolo_json_text(image, "name");
    long long served = yolo_json_number(image, "bound_bytes");
    long long recorded = yolo_json_number(image, "bytes");
    g_autofree char *served_size = yolo_size_format((uint64_t)served);
    g_autofree char *recorded_size = yolo_size_format((uint64_t)recorded);

    if (!is_ready(image))
        printf("%s is %s, and is not served\n", name, yolo_json_text(image, "state"));
    else if (served < recorded)
        printf("loaded %s: %s of its %s ready\n", name, served_size, recorded_size);
    else
        printf("loaded %s: %s ready\n", name, served_size);
}

static void
report_named(JsonArray *images, char **names)
{
    for (; *names; names++) {
        g_autofree char *name = yolo_printable(*names);

        for (guint i = 0; i < json_array_get_length(images); i++) {
            JsonObject *image = json_array_get_object_element(images, i);

            if (g_strcmp0(yolo_json_text(image, "name"), name) == 0)
                report_image(image);
        }
    }
}

/* One line, since a store can hold thousands of boot images. */
static void
report_all(JsonArray *images)
{
    guint count = json_array_get_length(images);
    guint ready = 0;
    uint64_t bytes = 0;

    for (guint i = 0; i < count; i++) {
        JsonObject *image = json_array_get_object_element(images, i);

        ready += is_ready(image);
        bytes += (uint64_t)yolo_json_number(image, "bound_bytes");
    }

    g_autofree char *size = yolo_size_format(bytes);
    if (count == 0)
        puts("the store has no boot images");
    else
        printf("loaded %u of %u boot image%s: %s ready\n", ready, count, count == 1 ? "" : "s",
               size);
}

/* The load has succeeded, so a status that does not come is no failure. */
static void
report_load(const char *mountpoint, char **names)
{
    g_autoptr(GError) why = NULL;
    g_autoptr(GVariant) reply = yolo_client_status(mountpoint, &why);

    if (!reply) {
        yolo_print_message("loaded, but the result is unknown: %s", why->message);
        return;
    }

    g_autoptr(JsonNode) root = json_gvariant_serialize(reply);
    JsonObject *status = json_node_get_object(root);
    JsonArray *images = json_object_get_array_member(status, "images");
    if (*names)
        report_named(images, names);
    else
        report_all(images);
    if (yolo_json_flag(status, "bypass"))
        puts("bypass is on, so no boot image is served until it is switched off");
}

static bool
run_load(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(GStrv) arguments = parse(command, argv, error);

    if (!arguments)
        return false;

    /* One request for all the names, so that these images do not evict one another. */
    YoloRequest request = {.verb = YOLO_VERB_LOAD, .names = arguments + 1};
    g_autoptr(GVariant) reply = yolo_client_call(arguments[0], &request, error);
    if (reply)
        report_load(arguments[0], arguments + 1);
    return reply != NULL;
}

/* Sends a request for each name, to learn which ones succeed. Goes on past a failure, as rm does.
 */
static bool
run_for_each_name(const YoloCommand *command, char **argv, YoloVerb verb, GError **error)
{
    g_auto(GStrv) arguments = parse(command, argv, error);
    GError *last = NULL;

    /* A mount that cannot be reached is one error, however many names there are. */
    g_auto(YoloFd) daemon = arguments ? yolo_client_connect(arguments[0], error) : -1;
    if (daemon < 0)
        return false;
    yolo_close(&daemon);

    /* A closed pipe on stdout must not end the work half done. */
    signal(SIGPIPE, SIG_IGN);

    for (char **name = arguments + 1; *name; name++) {
        YoloRequest request = {.verb = verb, .names = (char *[]){*name, NULL}};
        GError *why = NULL;
        g_autoptr(GVariant) reply = yolo_client_call(arguments[0], &request, &why);

        if (!reply) {
            if (last)
                yolo_print_message("%s", last->message);
            g_clear_error(&last);
            last = why;
        } else if (verb == YOLO_VERB_UNLOAD) {
            printf("unloaded %s; it stays in the store\n", *name);
        } else {
            printf("removed %s from the store\n", *name);
        }
    }
    if (last)
        g_propagate_error(error, last);
    return !last;
}

static bool
run_unload(const YoloCommand *command, char **argv, GError **error)
{
    return run_for_each_name(command, argv, YOLO_VERB_UNLOAD, error);
}

static bool
run_remove(const YoloCommand *command, char **argv, GError **error)
{
    return run_for_each_name(command, argv, YOLO_VERB_REMOVE, error);
}

const YoloCommand yolo_command_load = {
    .name = "load",
    .arguments = "MOUNTPOINT [NAME...]",
    .summary = "Rescan the store, and wait until these boot images, or all, are ready",
    .example = "yoloctl load /srv/base debian",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run_load,
};

const YoloCommand yolo_command_unload = {
    .name = "unload",
    .arguments = "MOUNTPOINT NAME...",
    .summary = "Take boot images out of RAM, and leave them in the store",
    .example = "yoloctl unload /srv/base debian",
    .min_arguments = 2,
    .max_arguments = G_MAXINT,
    .run = run_unload,
};

const YoloCommand yolo_command_remove = {
    .name = "remove",
    .arguments = "MOUNTPOINT NAME...",
    .summary = "Take boot images out of RAM, and delete them from the store",
    .example = "yoloctl remove /srv/base debian",
    .min_arguments = 2,
    .max_arguments = G_MAXINT,
    .run = run_remove,
};
