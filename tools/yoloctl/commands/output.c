#include "output.h"

#include "base/error.h"
#include "base/size.h"
#include "command.h"
#include "image/reader.h"
#include "store/store.h"

#include <fcntl.h>
#include <stdio.h>

bool
yolo_output_prepare(YoloOutput *output, GError **error)
{
    if (!output->given)
        return yolo_fail_usage(error, "name the boot image to write, as in -o debian.yolo");
    if (g_file_test(output->given, G_FILE_TEST_IS_DIR) || g_str_has_suffix(output->given, "/"))
        return yolo_fail_usage(error, "-o %s is a directory; add the boot image's name",
                               output->given);
    output->directory = g_path_get_dirname(output->given);
    output->name = g_path_get_basename(output->given);
    if (!yolo_parse_image_name(output->name, error))
        return false;
    output->path = yolo_store_path(output->directory, output->name);
    return g_file_test(output->directory, G_FILE_TEST_IS_DIR) ||
           yolo_fail(error, "cannot write %s: there is no directory %s", output->path,
                     output->directory);
}

bool
yolo_output_report(const YoloOutput *output, GError **error)
{
    g_autoptr(YoloImage) image = yolo_image_open(AT_FDCWD, output->path, error);

    if (!image)
        return false;

    const YoloImageIndex *index = yolo_image_index(image);
    g_autofree char *path = yolo_printable(output->path);
    g_autofree char *amount = yolo_size_format((uint64_t)index->block_count * YOLO_BLOCK_SIZE);
    g_autofree char *size = yolo_size_format(yolo_image_file_size(image));
    fprintf(stderr, "yoloctl: saved %s: %s of %u file%s, %s on disk\n", path, amount,
            index->file_count, index->file_count == 1 ? "" : "s", size);
    return true;
}

void
yolo_output_clear(YoloOutput *output)
{
    g_free(output->given);
    g_free(output->directory);
    g_free(output->name);
    g_free(output->path);
}
