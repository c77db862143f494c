#include <stdio.h>

#include "base/error.h"
#include "command.h"
#include "stored_image.h"

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(GStrv) arguments = yolo_command_parse(command, NULL, argv, error);
    if (!arguments)
        return false;

    g_autofree char *path = NULL;
    g_autoptr(YoloImage) image = yolo_open_named_image(arguments, &path, error);
    if (!image || !yolo_image_scan(image, NULL, NULL, NULL, error))
        return false;

    const YoloImageIndex *index = yolo_image_index(image);
    g_autofree char *shown = yolo_printable(path);
    printf("%s: intact, %u block%s of %u file%s\n", shown, index->block_count,
           index->block_count == 1 ? "" : "s", index->file_count,
           index->file_count == 1 ? "" : "s");
    return true;
}

const YoloCommand yolo_command_verify = {
    .name = "verify",
    .arguments = "{MOUNTPOINT NAME | FILE}",
    .summary = "Check every byte of a boot image against its checksums",
    .example = "yoloctl verify /srv/base debian\n  yoloctl verify debian.yolo",
    .min_arguments = 1,
    .max_arguments = 2,
    .run = run,
};
