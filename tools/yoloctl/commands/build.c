#include "command.h"

#include "base/error.h"
#include "base/io.h"
#include "bind/snapshot.h"
#include "imports.h"
#include "output.h"
#include "ownership.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

/*
 * Writes through the descriptor of the checked directory, since its path may lead elsewhere by now.
 */
static YoloSnapshot *
write_snapshot(int source, const YoloTrace *trace, int directory, const YoloOutput *output,
               GPtrArray *notes, GError **error)
{
    YoloFdPath held = yolo_fd_path(directory);
    g_autoptr(GError) why = NULL;
    YoloSnapshot *snapshot =
        yolo_snapshot_write(source, trace, held.text, output->name, notes, &why);

    if (snapshot)
        return snapshot;

    g_autoptr(GString) message = g_string_new(why->message);
    g_string_replace(message, held.text, output->directory, 0);
    yolo_fail(error, "%s", message->str);
    return NULL;
}

static bool
write_image(int source, const YoloTrace *trace, int directory, const YoloOutput *output,
            GError **error)
{
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);

    /* The snapshot takes read leases, and the kernel sends SIGIO when a writer breaks one. */
    signal(SIGIO, SIG_IGN);

    g_autoptr(YoloSnapshot) snapshot =
        write_snapshot(source, trace, directory, output, notes, error);
    if (!snapshot) {
        if (notes->len > 0)
            g_prefix_error(error, "%s; ", (const char *)notes->pdata[0]);
        return false;
    }
    for (guint i = 0; i < notes->len; i++)
        fprintf(stderr, "yoloctl: %s\n", (const char *)notes->pdata[i]);

    uint32_t lost = yolo_trace_block_count(trace) - yolo_trace_block_count(snapshot->trace);
    if (lost > 0)
        fprintf(stderr, "yoloctl: the source lacks %u of the trace's %u blocks\n", lost,
                yolo_trace_block_count(trace));
    return yolo_output_report(output, error);
}

static bool
run(const YoloCommand *command, char **argv, GError **error)
{
    g_auto(YoloOutput) output = {0};
    g_autofree char *text = NULL;
    g_autofree char *blkparse = NULL;
    g_autofree char *device = NULL;
    g_autofree char *start_sector = NULL;
    g_auto(GStrv) paths = NULL;
    gboolean resident = FALSE;
    const GOptionEntry options[] = {
        {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output.given, "The boot image to write", "FILE"},
        {"trace", 0, 0, G_OPTION_ARG_FILENAME, &text,
         "From lines of offset, length and path; - is standard input", "FILE"},
        {"blkparse", 0, 0, G_OPTION_ARG_FILENAME, &blkparse,
         "From blkparse's output for the source's disk", "FILE"},
        {"resident", 0, 0, G_OPTION_ARG_NONE, &resident, "From what the page cache holds now",
         NULL},
        {"path", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &paths,
         "Take only this file or directory; may be repeated", "PATH"},
        {"device", 0, 0, G_OPTION_ARG_FILENAME, &device,
         "The device's number in blkparse's output, if it has changed", "MAJOR,MINOR"},
        {"start-sector", 0, 0, G_OPTION_ARG_FILENAME, &start_sector,
         "Where the filesystem begins on that device", "SECTOR"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(GStrv) arguments = yolo_command_parse(command, options, argv, error);

    if (!arguments)
        return false;
    if (!!text + !!blkparse + resident != 1)
        return yolo_fail_usage(error, "give one of --trace, --blkparse and --resident");
    if (text && paths)
        return yolo_fail_usage(error, "--path goes with --blkparse or --resident");
    if (!blkparse && (device || start_sector))
        return yolo_fail_usage(error, "--device and --start-sector go with --blkparse");
    if (!yolo_output_prepare(&output, error))
        return false;

    g_auto(YoloFd) directory = yolo_open_destination(output.directory, error);
    if (directory < 0)
        return false;

    g_auto(YoloFd) source = open(arguments[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (source < 0)
        return yolo_fail_errno(error, "cannot open the source directory %s", arguments[0]);

    YoloImport import = {arguments[0], paths, device, start_sector};
    g_autoptr(YoloTrace) trace = text       ? yolo_import_text(source, text, error)
                                 : blkparse ? yolo_import_blkparse(&import, blkparse, error)
                                            : yolo_import_resident(&import, error);
    return trace && write_image(source, trace, directory, &output, error);
}

const YoloCommand yolo_command_build = {
    .name = "build",
    .arguments = "SOURCE -o FILE (--trace FILE | --blkparse FILE | --resident)",
    .summary = "Make a boot image without a mount, from a trace or from the page cache",
    .example = "yoloctl build /srv/base -o debian.yolo --trace debian.trace",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
