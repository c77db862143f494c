#include "findings.h"

#include "base/error.h"
#include "json_fields.h"

#include <stdio.h>

struct YoloFindings {
    JsonArray *list;
    JsonObject *latest;
    unsigned problems;
};

YoloFindings *
yolo_findings_new(void)
{
    YoloFindings *findings = g_new0(YoloFindings, 1);

    findings->list = json_array_new();
    return findings;
}

void
yolo_findings_free(YoloFindings *findings)
{
    json_array_unref(findings->list);
    g_free(findings);
}

G_GNUC_PRINTF(3, 0)
static void
set_line(JsonObject *finding, const char *key, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    g_autofree char *line = yolo_printable(text);

    json_object_set_string_member(finding, key, line);
}

void
yolo_report(YoloFindings *findings, YoloFindingLevel level, const char *check, const char *format,
            ...)
{
    static const char *const levels[] = {"ok", "note", "problem"};
    JsonObject *finding = json_object_new();
    va_list arguments;

    json_object_set_string_member(finding, "level", levels[level]);
    json_object_set_string_member(finding, "check", check);
    va_start(arguments, format);
    set_line(finding, "text", format, arguments);
    va_end(arguments);
    json_object_set_null_member(finding, "mend");

    json_array_add_object_element(findings->list, finding);
    findings->latest = finding;
    findings->problems += level == YOLO_FINDING_PROBLEM;
}

void
yolo_report_fix(YoloFindings *findings, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_line(findings->latest, "mend", format, arguments);
    va_end(arguments);
}

unsigned
yolo_findings_problems(const YoloFindings *findings)
{
    return findings->problems;
}

void
yolo_findings_print(const YoloFindings *findings)
{
    for (guint i = 0; i < json_array_get_length(findings->list); i++) {
        JsonObject *finding = json_array_get_object_element(findings->list, i);
        const char *fix = json_object_get_string_member(finding, "mend");

        printf("%-8s %-12s %s\n", json_object_get_string_member(finding, "level"),
               json_object_get_string_member(finding, "check"),
               json_object_get_string_member(finding, "text"));
        if (fix)
            printf("%-21s fix: %s\n", "", fix);
    }
}

void
yolo_findings_print_json(const YoloFindings *findings)
{
    g_autoptr(JsonObject) report = json_object_new();

    json_object_set_int_member(report, "problems", findings->problems);
    json_object_set_array_member(report, "findings", json_array_ref(findings->list));
    yolo_json_print(report);
}
