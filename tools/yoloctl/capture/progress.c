#include "progress.h"

#include <stdio.h>
#include <unistd.h>

enum {
    WIDTH = 44
};

void
yolo_progress_show(const char *text)
{
    /* Print at the right margin and restore the cursor, since the command shares this line. */
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\0337\033[999C\033[%dD%*s\0338", WIDTH, WIDTH, text);
}
