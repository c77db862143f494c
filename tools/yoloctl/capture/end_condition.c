#include "end_condition.h"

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
prepare_port(YoloEndCondition *end, GError **error)
{
    end->watched = yolo_port_new(end->port);
    if (!end->watched)
        return yolo_fail_usage(error, "--until-port: \"%s\" is not HOST:PORT, as in localhost:22",
                               end->port);
    if (yolo_port_answers(end->watched, NULL))
        return yolo_fail(error,
                         "%s answers already, so the capture would end at once; stop what "
                         "listens there",
                         end->port);
    return true;
}

static bool
prepare_pattern(YoloEndCondition *end, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_autofree char *text = g_utf8_make_valid(end->output, -1);

    end->pattern = g_regex_new(text, 0, 0, &why);
    return end->pattern || yolo_fail_usage(error, "--until-output: %s", why->message);
}

bool
yolo_end_condition_is_exit(const YoloEndCondition *end)
{
    return !end->output && !end->port && !end->duration;
}

bool
yolo_end_condition_prepare(YoloEndCondition *end, bool has_command, GError **error)
{
    if (!!end->output + !!end->port + !!end->duration > 1)
        return yolo_fail_usage(error, "give only one of --until-output, --until-port and --for");
    if (end->timeout && !end->output && !end->port)
        return yolo_fail_usage(error, "--timeout goes with --until-output or --until-port");
    if (!has_command && end->output)
        return yolo_fail_usage(error, "--until-output needs a command; give it after --");
    if (!has_command && yolo_end_condition_is_exit(end))
        return yolo_fail_usage(error, "nothing would end this capture; give a command after --, "
                                      "--for or --until-port");
    if (end->duration)
        return parse_seconds("--for", end->duration, &end->seconds, error);
    return parse_seconds("--timeout", end->timeout ? end->timeout : DEFAULT_TIMEOUT, &end->seconds,
                         error) &&
           (!end->output || prepare_pattern(end, error)) &&
           (!end->port || prepare_port(end, error));
}

bool
yolo_end_condition_check(YoloEndCondition *end, const YoloChild *child, double elapsed,
                         bool *reached, GError **error)
{
    bool exited = child && yolo_child_has_exited(child);

    *reached = end->output && yolo_child_has_matched(child);
    if (*reached)
        return true;
    if (child && !yolo_child_check(child, error))
        return false;
    if (yolo_end_condition_is_exit(end) || (end->runs_guest && end->duration && exited)) {
        *reached = exited;
        return true;
    }
    if (end->output && exited)
        return yolo_fail(error, "the command exited before it printed a line that matches \"%s\"",
                         end->output);

    *reached = end->duration ? elapsed >= end->seconds
                             : end->port && yolo_port_answers(end->watched, child);
    if (!*reached && elapsed >= end->seconds)
        return yolo_fail(error, "%s %s did not come within %g s (--timeout)",
                         end->port ? "an answer from" : "a line that matches",
                         end->port ? end->port : end->output, end->seconds);

    /* Commands such as virsh start return at once, and leave the boot running. */
    if (!*reached && exited && !end->reported_exit) {
        fputs("yoloctl: the command has exited; the capture continues\n", stderr);
        end->reported_exit = true;
    }
    return true;
}

void
yolo_end_condition_clear(YoloEndCondition *end)
{
    g_free(end->output);
    g_free(end->port);
    g_free(end->duration);
    g_free(end->timeout);
    g_clear_pointer(&end->pattern, g_regex_unref);
    g_clear_pointer(&end->watched, yolo_port_free);
}
