#include "ending.h"

#include "base/error.h"
#include "command.h"

#include <stdio.h>

#define DEFAULT_TIMEOUT "600"
#define MAX_SECONDS (7.0 * 24 * 3600)

static bool
parse_seconds(const char *flag, const char *text, double *seconds, GError **error)
{
    char *unit;

    *seconds = g_ascii_strtod(text, &unit);
    if (g_str_equal(unit, "m") || g_str_equal(unit, "min"))
        *seconds *= 60;
    else if (g_str_equal(unit, "h"))
        *seconds *= 3600;
    else if (*unit && !g_str_equal(unit, "s"))
        *seconds = 0;
    if (*seconds > 0 && *seconds <= MAX_SECONDS)
        return true;
    return yolo_fail_usage(
        error, "%s: \"%s\" is not a time between 0 and a week; give seconds, as in 90", flag, text);
}

static bool
prepare_port(YoloEnding *ending, GError **error)
{
    ending->watched = yolo_port_new(ending->port);
    if (!ending->watched)
        return yolo_fail_usage(error, "--until-port: \"%s\" is not HOST:PORT, as in localhost:22",
                               ending->port);
    if (yolo_port_answers(ending->watched, NULL))
        return yolo_fail(error,
                         "%s answers already, so the capture would end at once; stop what "
                         "listens there",
                         ending->port);
    return true;
}

static bool
prepare_pattern(YoloEnding *ending, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_autofree char *text = g_utf8_make_valid(ending->output, -1);

    ending->pattern = g_regex_new(text, 0, 0, &why);
    return ending->pattern || yolo_fail_usage(error, "--until-output: %s", why->message);
}

bool
yolo_ending_is_exit(const YoloEnding *ending)
{
    return !ending->output && !ending->port && !ending->duration;
}

bool
yolo_ending_prepare(YoloEnding *ending, bool has_command, GError **error)
{
    if (!!ending->output + !!ending->port + !!ending->duration > 1)
        return yolo_fail_usage(error, "give only one of --until-output, --until-port and --for");
    if (ending->timeout && !ending->output && !ending->port)
        return yolo_fail_usage(error, "--timeout goes with --until-output or --until-port");
    if (!has_command && ending->output)
        return yolo_fail_usage(error, "--until-output needs a command; give it after --");
    if (!has_command && yolo_ending_is_exit(ending))
        return yolo_fail_usage(error, "nothing would end this capture; give a command after --, "
                                      "--for or --until-port");
    if (ending->duration)
        return parse_seconds("--for", ending->duration, &ending->seconds, error);
    return parse_seconds("--timeout", ending->timeout ? ending->timeout : DEFAULT_TIMEOUT,
                         &ending->seconds, error) &&
           (!ending->output || prepare_pattern(ending, error)) &&
           (!ending->port || prepare_port(ending, error));
}

bool
yolo_ending_check(YoloEnding *ending, const YoloChild *child, double elapsed, bool *reached,
                  GError **error)
{
    bool exited = child && yolo_child_has_exited(child);

    *reached = ending->output && yolo_child_has_matched(child);
    if (*reached)
        return true;
    if (child && !yolo_child_check(child, error))
        return false;
    if (yolo_ending_is_exit(ending) || (ending->runs_guest && ending->duration && exited)) {
        *reached = exited;
        return true;
    }
    if (ending->output && exited)
        return yolo_fail(error, "the command exited before it printed a line that matches \"%s\"",
                         ending->output);

    *reached = ending->duration ? elapsed >= ending->seconds
                                : ending->port && yolo_port_answers(ending->watched, child);
    if (!*reached && elapsed >= ending->seconds)
        return yolo_fail(error, "%s %s did not come within %g s (--timeout)",
                         ending->port ? "an answer from" : "a line that matches",
                         ending->port ? ending->port : ending->output, ending->seconds);

    /* Commands such as virsh start return at once, and leave the boot running. */
    if (!*reached && exited && !ending->told_of_exit) {
        fputs("yoloctl: the command has exited; the capture goes on\n", stderr);
        ending->told_of_exit = true;
    }
    return true;
}

void
yolo_ending_clear(YoloEnding *ending)
{
    g_free(ending->output);
    g_free(ending->port);
    g_free(ending->duration);
    g_free(ending->timeout);
    g_clear_pointer(&ending->pattern, g_regex_unref);
    g_clear_pointer(&ending->watched, yolo_port_free);
}
