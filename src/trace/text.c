#include "trace/text.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"

#define BLANKS " \t"
#define DIGITS "0123456789"
#define BOM "\xef\xbb\xbf"

/* Room for the longest path with every byte escaped, and a comment. */
#define MAX_LINE 65536u

/* So that the milliseconds fit 32 bits. */
#define MAX_SECONDS_DIGITS 6u

enum {
    OFFSET,
    LENGTH,
    PATH,
    FIELD_COUNT,
};

char *
yolo_trace_escape_path(const char *path)
{
    g_autoptr(GString) text = g_string_new(NULL);

    for (const char *at = path; *at; at++) {
        bool outer = at == path || !at[1];

        if (strchr("\\\",;#", *at) || (*at == ' ' && outer))
            g_string_append_printf(text, "\\x%02x", (unsigned char)*at);
        else
            g_string_append_c(text, *at);
    }
    return yolo_printable(text->str);
}

void
yolo_trace_print_row(const YoloTraceRow *row, bool with_time, FILE *stream)
{
    g_autofree char *escaped = yolo_trace_escape_path(row->path);

    if (with_time && row->milliseconds >= 0)
        (void)fprintf(stream, "%" PRId64 ".%03" PRId64 "\t", row->milliseconds / 1000,
                      row->milliseconds % 1000);
    else if (with_time)
        (void)fputs("-\t", stream);
    (void)fprintf(stream, "%" PRIu64 "\t%" PRIu64 "\t%s\n", row->offset, row->length, escaped);
}

static void
print_line(FILE *stream, uint64_t block, uint64_t count, const char *path)
{
    YoloTraceRow row = {-1, block * YOLO_BLOCK_SIZE, count * YOLO_BLOCK_SIZE, path};

    yolo_trace_print_row(&row, false, stream);
}

void
yolo_trace_print(const YoloTrace *trace, FILE *stream)
{
    size_t count = 0;
    const YoloRun *runs = yolo_trace_runs(trace, &count);
    g_autofree bool *has_blocks = g_new0(bool, yolo_trace_file_count(trace));

    for (size_t i = 0; i < count; i++) {
        print_line(stream, runs[i].block, runs[i].count, yolo_trace_path(trace, runs[i].file));
        has_blocks[runs[i].file] = true;
    }
    for (uint32_t file = 0; file < yolo_trace_file_count(trace); file++) {
        if (!has_blocks[file])
            print_line(stream, 0, 0, yolo_trace_path(trace, file));
    }
    for (uint32_t layer = 0; layer < yolo_trace_layer_count(trace); layer++) {
        g_autofree char *marked = g_strconcat(yolo_trace_layer(trace, layer), "/", NULL);

        print_line(stream, 0, 0, marked);
    }
}

void
yolo_trace_print_times(const YoloTrace *trace, FILE *stream)
{
    for (YoloTraceWalk walk = {.trace = trace}; yolo_trace_walk(&walk);) {
        YoloTraceRow row = {
            .milliseconds = walk.moment ? (int64_t)walk.moment->milliseconds : -1,
            .offset = walk.piece.block * YOLO_BLOCK_SIZE,
            .length = (uint64_t)walk.piece.count * YOLO_BLOCK_SIZE,
            .path = yolo_trace_path(trace, walk.piece.file),
        };

        yolo_trace_print_row(&row, true, stream);
    }
}

/* Reads a field in double quotes, in which "" is one quote. Returns what follows it, or NULL. */
static const char *
scan_quoted(const char *at, GString *field)
{
    for (at++; *at; at++) {
        if (*at == '"' && *++at != '"')
            return at;
        g_string_append_c(field, *at);
    }
    return NULL;
}

/* Reads a field up to one of `stops` or a comment. A blank or a separator precedes any '#'. */
static const char *
scan_plain(const char *at, const char *stops, GString *field)
{
    const char *start = at;

    while (*at && !strchr(stops, *at) && !(*at == '#' && (at == start || strchr(BLANKS, at[-1]))))
        at++;
    g_string_append_len(field, start, at - start);
    while (field->len && field->str[field->len - 1] == ' ')
        g_string_truncate(field, field->len - 1);
    return at;
}

/*
 * What follows the offset is the line's separator. So a path may hold spaces, and a comma or a
 * semicolon unless that is the separator.
 */
static bool
split_line(const char *at, GString *const *fields, GError **error)
{
    char path_stops[] = {'\t', '\0', '\0'};

    for (int i = 0; i < FIELD_COUNT; i++) {
        at += strspn(at, BLANKS);
        at = *at == '"' ? scan_quoted(at, fields[i])
                        : scan_plain(at, i == PATH ? path_stops : BLANKS ",;", fields[i]);
        if (!at)
            return yolo_fail(error, "a quote is not closed; write a quote in a path as \\x22");
        at += strspn(at, BLANKS);
        if (i == OFFSET && (*at == ',' || *at == ';'))
            path_stops[1] = *at;
        if (i == PATH || !*at || *at == '#')
            continue;
        if (path_stops[1] ? *at++ != path_stops[1] : *at == ',' || *at == ';')
            return yolo_fail(error, "separators are mixed; write offset, length and path with one "
                                    "kind between them, and numbers as plain digits");
    }
    at += strspn(at, BLANKS ",;");
    if (*at && *at != '#')
        return yolo_fail(error, "more than offset, length and path; put a path that holds the "
                                "separator in double quotes, and a tab after a time");
    return true;
}

static bool
is_header(GString *const *fields)
{
    static const char *const titles[FIELD_COUNT][5] = {
        [OFFSET] = {"offset"},
        [LENGTH] = {"length", "size", "bytes"},
        [PATH] = {"path", "file", "name", ""},
    };

    for (int i = 0; i < FIELD_COUNT; i++) {
        g_autofree char *title = g_ascii_strdown(fields[i]->str, -1);

        if (!g_strv_contains(titles[i], title))
            return false;
    }
    return true;
}

static bool
parse_number(const char *what, const char *text, guint64 *number, GError **error)
{
    if (g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, number, NULL))
        return true;

    g_autofree char *start = g_strndup(text, 40);
    g_autofree char *shown = yolo_printable(start);
    return yolo_fail(
        error, "%s \"%s\" is not a number of bytes below 2^63; a line is offset, length, path",
        what, shown);
}

static bool
unescape_path(char *path, GError **error)
{
    char *out = path;

    for (const char *at = path; *at; at++) {
        int byte = (unsigned char)*at;

        if (byte == '\\') {
            if (at[1] != 'x' || !g_ascii_isxdigit(at[2]) || !g_ascii_isxdigit(at[3]))
                return yolo_fail(error, "a backslash must begin \\xHH; write one as \\x5c");
            byte = g_ascii_xdigit_value(at[2]) * 16 + g_ascii_xdigit_value(at[3]);
            at += 3;
        }
        if (byte == 0)
            return yolo_fail(error, "a path cannot hold \\x00");
        *out++ = (char)byte;
    }
    *out = '\0';
    return true;
}

/* find and shell scripts write "./disk.raw" and "images//disk.raw". A final slash stays. */
static void
drop_idle_components(char *path)
{
    char *out = path;

    for (const char *at = path; *at;) {
        bool begins_component = at == path || at[-1] == '/';

        if (begins_component && at[0] == '.' && at[1] == '/')
            at += 2;
        else if (at > path && begins_component && *at == '/')
            at++;
        else
            *out++ = *at++;
    }
    *out = '\0';
}

/* It would pass for a comment, and the row would be lost. */
static bool
is_spreadsheet_error(const char *line)
{
    static const char *const errors[] = {"#N/A",   "#REF!", "#VALUE!", "#DIV/0!",
                                         "#NAME?", "#NUM!", "#NULL!",  NULL};
    g_autofree char *field = g_strndup(line, strcspn(line, "\t,;"));

    return g_strv_contains(errors, field);
}

static bool
holds_two_numbers_and_a_path(const char *text)
{
    char first = '#';

    return sscanf(text, "%*[0-9]%*[\t]%*[0-9]%*[\t] %c", &first) == 1 && first != '#';
}

/* Takes a time if there is one, and returns what follows. A spreadsheet drops a time's zeros. */
static const char *
scan_time(const char *line, int64_t *milliseconds)
{
    size_t whole = strspn(line, DIGITS);
    const char *fraction = line + whole + (line[whole] == '.');
    size_t decimals = strspn(fraction, DIGITS);

    *milliseconds = -1;
    if (g_str_has_prefix(line, "-\t"))
        return line + 2;
    if (whole == 0 || whole > MAX_SECONDS_DIGITS || fraction[decimals] != '\t' ||
        (decimals == 0 && !holds_two_numbers_and_a_path(fraction + 1)))
        return line;
    *milliseconds = g_ascii_strtoll(line, NULL, 10);
    for (size_t i = 0; i < 3; i++)
        *milliseconds = *milliseconds * 10 + (i < decimals ? fraction[i] - '0' : 0);
    return fraction + decimals + 1;
}

/*
 * Where paths are optional, three numbers may be a time and a read, or hold a number such as
 * "4.096" or "4 096". They are a read of a file named by digits only in the form that yoloctl
 * prints.
 */
static bool
is_three_numbers(const char *line, bool has_time, uint64_t offset, const char *path)
{
    if (has_time || !*path)
        return has_time && !*path;
    return !path[strspn(path, DIGITS " ")] && !strchr(line, '"') &&
           !(strchr(line, '\t') && offset % YOLO_BLOCK_SIZE == 0);
}

typedef struct {
    YoloRowVisitor visit;
    void *context;
    bool needs_paths;
    bool has_read;
} Parser;

static bool
parse_line(Parser *parser, const char *text, size_t size, GError **error)
{
    if (memchr(text, '\0', size))
        return yolo_fail(error, "a NUL byte is not text; save the trace as UTF-8");
    if (size > MAX_LINE)
        return yolo_fail(error, "longer than the limit of %u bytes", MAX_LINE);

    g_autofree char *whole = g_strndup(text, size);
    g_autoptr(GString) offset = g_string_new(NULL);
    g_autoptr(GString) length = g_string_new(NULL);
    g_autoptr(GString) path = g_string_new(NULL);
    GString *const fields[FIELD_COUNT] = {offset, length, path};
    YoloTraceRow row = {0};

    /* Traces that were joined with cat have a byte order mark and a header in the middle. */
    const char *line = g_str_has_prefix(whole, BOM) ? whole + strlen(BOM) : whole;
    const char *rest = scan_time(line, &row.milliseconds);

    if (is_spreadsheet_error(rest))
        return yolo_fail(error, "the offset is a spreadsheet's error value; fix that cell");
    if (!split_line(rest, fields, error))
        return false;
    if (rest == line && (offset->len + length->len + path->len == 0 || is_header(fields)))
        return true;
    if (!parse_number("offset", offset->str, &row.offset, error) ||
        !parse_number("length", length->str, &row.length, error))
        return false;

    if (path->len == 0 && parser->needs_paths)
        return yolo_fail(error, "the path is missing; a line is offset, length, path");

    if (!parser->needs_paths && is_three_numbers(line, rest != line, row.offset, path->str))
        return yolo_fail(error, "three numbers are ambiguous; write each number as plain digits, "
                                "and give a row that has a time its path too");
    if (!unescape_path(path->str, error))
        return false;
    row.path = path->str;
    parser->has_read |= row.length > 0;
    return parser->visit(parser->context, &row, error);
}

static bool
parse_lines(Parser parser, const char *text, size_t size, GError **error)
{
    size_t line = 0;

    for (size_t start = 0; start < size;) {
        size_t end = start;

        while (end < size && text[end] != '\n' && text[end] != '\r')
            end++;
        line++;
        if (!parse_line(&parser, text + start, end - start, error)) {
            g_prefix_error(error, "line %zu: ", line);
            return false;
        }
        start = end + (end + 1 < size && text[end] == '\r' && text[end + 1] == '\n' ? 2 : 1);
    }
    return parser.has_read ||
           yolo_fail(error,
                     "line %zu: the trace ends without a read; a line is offset, length, path",
                     MAX(line, 1));
}

bool
yolo_trace_parse_rows(const char *text, size_t size, YoloRowVisitor visit, void *context,
                      GError **error)
{
    return parse_lines((Parser){.visit = visit, .context = context}, text, size, error);
}

typedef struct {
    YoloTrace *trace;
    YoloPathCheck check;
    void *context;
    bool untimed; /* only a trace's first blocks can have times */
} Builder;

static bool
add_row(void *context, const YoloTraceRow *row, GError **error)
{
    Builder *builder = context;
    YoloTrace *trace = builder->trace;
    g_autofree char *path = g_strdup(row->path);
    bool is_layer = row->length == 0 && *path != '/' && g_str_has_suffix(path, "/");

    drop_idle_components(path);
    if (is_layer) {
        path[MAX(strlen(path), 1) - 1] = '\0';
        return yolo_trace_add_layer(trace, path, error);
    }

    uint32_t known = yolo_trace_file_count(trace);
    uint32_t file = 0;
    if (!yolo_trace_add_file(trace, path, &file, error) ||
        (file >= known && row->length > 0 && builder->check &&
         !builder->check(builder->context, path, error)) ||
        !yolo_trace_add_read(trace, file, row->offset, row->length, error))
        return false;

    builder->untimed |= row->milliseconds < 0 && row->length > 0;
    if (!builder->untimed && row->length > 0)
        yolo_trace_add_moment(trace, (YoloMoment){UINT32_MAX, (uint32_t)row->milliseconds});
    return true;
}

YoloTrace *
yolo_trace_parse(const char *text, size_t size, YoloPathCheck check, void *context, GError **error)
{
    g_autoptr(YoloTrace) trace = yolo_trace_new();
    Builder builder = {trace, check, context, false};
    Parser parser = {.visit = add_row, .context = &builder, .needs_paths = true};

    return parse_lines(parser, text, size, error) ? g_steal_pointer(&trace) : NULL;
}
