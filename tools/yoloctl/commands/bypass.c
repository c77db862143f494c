#include "command.h"

#include "base/error.h"
#include "control/client.h"

#include <stdio.h>

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(GStrv) arguments = yolo_command_parse(command, NULL, argv, error);

    if (!arguments)
        return false;

    YoloRequest request = {.verb = YOLO_VERB_BYPASS, .on = !g_ascii_strcasecmp(arguments[1], "on")};
    if (!request.on && g_ascii_strcasecmp(arguments[1], "off") != 0)
        return yolo_fail_usage(error, "\"%s\" is neither on nor off", arguments[1]);

    g_autoptr(GVariant) reply = yolo_client_call(arguments[0], &request, error);
    if (!reply)
        return false;

    g_autofree char *mountpoint = yolo_printable(arguments[0]);
    if (request.on)
        printf("bypass is on: %s forwards every read to its source\n", mountpoint);
    else
        printf("bypass is off: %s serves its boot images\n", mountpoint);
    return true;
}

const YoloCommand yolo_command_bypass = {
    .name = "bypass",
    .arguments = "MOUNTPOINT on|off",
    .summary = "Forward every read to the source, or serve boot images again",
    .example = "yoloctl bypass /srv/base on",
    .min_arguments = 2,
    .max_arguments = 2,
    .run = run,
};
