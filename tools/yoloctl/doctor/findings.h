/* What yoloctl doctor has found. Each finding is one line of text, and may come with a fix. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    YOLO_FINDING_OK,
    YOLO_FINDING_NOTE,    /* worth knowing, and perhaps intended */
    YOLO_FINDING_PROBLEM, /* costs speed, protection or a boot */
} YoloFindingLevel;

typedef struct YoloFindings YoloFindings;

YoloFindings *yolo_findings_new(void);
void yolo_findings_free(YoloFindings *findings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(YoloFindings, yolo_findings_free)

/* `check` is a constant that scripts can rely on. */
void yolo_report(YoloFindings *findings, YoloFindingLevel level, const char *check,
                 const char *format, ...) G_GNUC_PRINTF(4, 5);

/* Adds the fix to the latest finding. Its JSON key is "mend". */
void yolo_report_fix(YoloFindings *findings, const char *format, ...) G_GNUC_PRINTF(2, 3);

unsigned yolo_findings_problems(const YoloFindings *findings);
void yolo_findings_print(const YoloFindings *findings);
void yolo_findings_print_json(const YoloFindings *findings);
