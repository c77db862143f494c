#include "command.h"

#include "base/error.h"
#include "base/io.h"
#include "control/client.h"
#include "host_mounts.h"

#include <stdio.h>
#include <sys/socket.h>

enum {
    UPGRADE_SECONDS = 60
};

static bool
upgrade(const char *mountpoint, GError **error)
{
    g_auto(YoloFd) fd = yolo_client_connect(mountpoint, error);

    if (fd < 0)
        return false;

    /* The daemon's own timeouts add up to less, so only a hung daemon reaches this one. */
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = UPGRADE_SECONDS},
               sizeof(struct timeval));

    g_autoptr(GVariant) accepted =
        yolo_client_ask(fd, &(YoloRequest){.verb = YOLO_VERB_UPGRADE}, error);
    if (!accepted)
        return false;

    /* The connection closes when the old worker exits, or when the upgrade has failed. */
    g_autoptr(GBytes) nothing = yolo_message_receive(fd, NULL);
    g_autoptr(GVariant) status = yolo_client_status(mountpoint, error);
    if (!status)
        return false;

    const char *version = "";
    guint32 before = 0;
    guint64 after = 0;
    g_variant_lookup(accepted, "upgrades", "u", &before);
    g_variant_lookup(status, "upgrades", "t", &after);
    g_variant_lookup(status, "version", "&s", &version);
    if (after == before)
        return yolo_fail(error, "the installed yolofs failed to start, and the former one serves "
                                "again; the daemon's log says why");
    printf("%s is now served by yolofs %s\n", mountpoint, version);
    return true;
}

/* Asking for the status has a time limit, so one stopped daemon does not hold up the others. */
static bool
upgrade_if_it_answers(const char *mountpoint, GError **error)
{
    g_autoptr(GVariant) status = yolo_client_status(mountpoint, error);

    return status && upgrade(mountpoint, error);
}

static bool
upgrade_all(GError **error)
{
    g_autoptr(GPtrArray) table = yolo_mount_table(error);
    guint failed = 0;

    if (!table)
        return false;

    g_autoptr(GPtrArray) mounts = yolo_controllable_mounts(table);
    for (guint i = 0; i < mounts->len; i++) {
        const YoloMountEntry *entry = mounts->pdata[i];
        g_autoptr(GError) why = NULL;

        if (upgrade_if_it_answers(entry->path, &why))
            continue;
        yolo_print_message("%s: %s", entry->path, why->message);
        failed++;
    }
    return !failed || yolo_fail(error, "%u of %u mounts were not upgraded", failed, mounts->len);
}

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    gboolean all = FALSE;
    const GOptionEntry options[] = {
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "Upgrade every mount that this user controls", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) arguments = yolo_command_parse(command, options, argv, error);

    if (!arguments)
        return false;
    if (all == (arguments[0] != NULL))
        return yolo_fail_usage(error, "give a mountpoint or --all; usage: yoloctl upgrade %s",
                               command->arguments);
    return all ? upgrade_all(error) : upgrade(arguments[0], error);
}

const YoloCommand yolo_command_upgrade = {
    .name = "upgrade",
    .arguments = "MOUNTPOINT | --all",
    .summary = "Hand the mount to the installed yolofs, without unmounting",
    .example = "yoloctl upgrade /srv/base",
    .max_arguments = 1,
    .run = run,
};
