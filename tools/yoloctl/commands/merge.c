#include "command.h"

#include "base/io.h"
#include "merger.h"
#include "output.h"
#include "ownership.h"
#include "store/store.h"

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(YoloOutput) output = {0};
    const GOptionEntry options[] = {
        {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output.given,
         "The boot image to write; it may be one of the inputs", "FILE"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) inputs = yolo_command_parse(command, options, argv, error);

    if (!inputs || !yolo_output_prepare(&output, error))
        return false;

    g_auto(YoloFd) directory = yolo_open_destination(output.directory, error);
    if (directory < 0)
        return false;

    g_autoptr(YoloMerger) merger = yolo_merger_new();
    for (char **input = inputs; *input; input++) {
        if (!yolo_merger_add(merger, *input, error))
            return false;
    }

    g_autofree char *name = yolo_store_file_name(output.name);
    return yolo_merger_write(merger, directory, name, error) && yolo_output_report(&output, error);
}

const YoloCommand yolo_command_merge = {
    .name = "merge",
    .arguments = "-o FILE IMAGE...",
    .summary = "Make one boot image of several, with equal blocks stored once",
    .example = "yoloctl merge -o debian-family.yolo web.yolo db.yolo cache.yolo",
    .min_arguments = 1,
    .max_arguments = G_MAXINT,
    .run = run,
};
