/* yoloctl load, unload and remove, which differ only in what they ask of the daemon. */
#include "command.h"

#include "control/client.h"

static bool
run(const YoloCommand *command, char **argv, YoloVerb verb, GError **error)
{
    g_auto(GStrv) arguments = yolo_command_parse(command, NULL, argv, error);

    if (!arguments)
        return false;
    for (char **name = arguments + 1; *name; name++) {
        if (!yolo_command_take_name(*name, error))
            return false;
    }

    YoloRequest request = {.verb = verb, .names = arguments + 1};
    g_autoptr(GVariant) reply = yolo_client_call(arguments[0], &request, error);
    return reply != NULL;
}

static bool
run_load(const YoloCommand *command, char **argv, GError **error)
{
    return run(command, argv, YOLO_VERB_LOAD, error);
}

static bool
run_unload(const YoloCommand *command, char **argv, GError **error)
{
    return run(command, argv, YOLO_VERB_UNLOAD, error);
}

static bool
run_remove(const YoloCommand *command, char **argv, GError **error)
{
    return run(command, argv, YOLO_VERB_REMOVE, error);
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
