#include "command.h"

#include "base/error.h"
#include "image/reader.h"
#include "store/store.h"

#include <stdio.h>
#include <string.h>

void
yolo_print_message(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autofree char *line = yolo_printable(text);
    fprintf(stderr, "yoloctl: %s\n", line);
}

bool
yolo_fail_usage(GError **error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_propagate_error(error,
                      g_error_new_valist(G_OPTION_ERROR, G_OPTION_ERROR_FAILED, format, arguments));
    va_end(arguments);
    return false;
}

bool
yolo_parse_image_name(char *name, GError **error)
{
    g_autoptr(GError) why = NULL;

    if (g_str_has_suffix(name, YOLO_IMAGE_SUFFIX) && !g_str_equal(name, YOLO_IMAGE_SUFFIX))
        name[strlen(name) - strlen(YOLO_IMAGE_SUFFIX)] = '\0';
    return yolo_store_check_name(name, &why) || yolo_fail_usage(error, "%s", why->message);
}

GStrv
yolo_command_parse(const YoloCommand *command, const GOptionEntry *options, char **argv,
                   GError **error)
{
    g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
    g_autofree char *example = g_strdup_printf("Example:\n  %s\n", command->example);
    g_autofree char *program = g_strdup_printf("yoloctl %s", command->name);
    g_auto(GStrv) words = g_strdupv(argv);
    g_auto(GStrv) rest = NULL;
    const GOptionEntry remaining[] = {
        {G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &rest, NULL, NULL},
        G_OPTION_ENTRY_NULL,
    };

    g_set_prgname(program);
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, example);
    if (options)
        g_option_context_add_main_entries(context, options, NULL);
    g_option_context_add_main_entries(context, remaining, NULL);

    g_autoptr(GError) cause = NULL;
    if (!g_option_context_parse_strv(context, &words, &cause)) {
        yolo_fail_usage(error, "%s; see %s --help", cause->message, program);
        return NULL;
    }

    int count = rest ? (int)g_strv_length(rest) : 0;
    if (count < command->min_arguments || count > command->max_arguments) {
        yolo_fail_usage(error, "too %s arguments; usage: %s %s",
                        count < command->min_arguments ? "few" : "many", program,
                        command->arguments);
        return NULL;
    }
    return rest ? g_steal_pointer(&rest) : g_new0(char *, 1);
}
