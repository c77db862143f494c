#include "skopeo.h"

#include "base/error.h"
#include "command.h"

#include <glib-unix.h>
#include <signal.h>

typedef struct {
    GSubprocess *process;
    GBytes *errors;
    const char *stopped; /* why it was killed */
    bool ended;
} Run;

static GStrv
command_line(const char *directory, const char *reference, bool pushing,
             const YoloRegistryOptions *options)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_autofree char *local = g_strconcat("dir:", directory, NULL);

    /* The host's signature policy applies to pulls. A push sends what yoloctl has just written. */
    g_strv_builder_add_many(words, "skopeo", "copy", "--quiet", "--preserve-digests",
                            pushing ? "--insecure-policy" : NULL, NULL);
    if (options->authfile)
        g_strv_builder_add_many(words, "--authfile", options->authfile, NULL);
    if (options->cert_dir)
        g_strv_builder_add_many(words, pushing ? "--dest-cert-dir" : "--src-cert-dir",
                                options->cert_dir, NULL);
    if (options->insecure)
        g_strv_builder_add(words, pushing ? "--dest-tls-verify=false" : "--src-tls-verify=false");
    g_strv_builder_add_many(words, pushing ? local : reference, pushing ? reference : local, NULL);
    return g_strv_builder_end(words);
}

static gboolean
stop(Run *run, const char *why)
{
    run->stopped = why;
    g_subprocess_force_exit(run->process);
    return G_SOURCE_CONTINUE;
}

static gboolean
on_signal(void *run)
{
    return stop(run, "interrupted");
}

static gboolean
on_timeout(void *run)
{
    return stop(run, "it took too long; raise --timeout");
}

static void
on_end(GObject *process, GAsyncResult *result, void *data)
{
    Run *run = data;

    g_subprocess_communicate_finish(G_SUBPROCESS(process), result, NULL, &run->errors, NULL);
    run->ended = true;
}

static void
await_end(Run *run, unsigned seconds)
{
    guint sources[] = {
        g_unix_signal_add(SIGINT, on_signal, run),
        g_unix_signal_add(SIGTERM, on_signal, run),
        g_unix_signal_add(SIGHUP, on_signal, run),
        g_timeout_add_seconds(seconds, on_timeout, run),
    };

    g_subprocess_communicate_async(run->process, NULL, NULL, on_end, run);
    while (!run->ended)
        g_main_context_iteration(NULL, TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        g_source_remove(sources[i]);
}

/*
 * The last line of skopeo's stderr, which without a terminal has the form time="..." level=fatal
 * msg="...".
 */
static char *
cause_in(GBytes *errors)
{
    size_t size = 0;
    const char *data = errors ? g_bytes_get_data(errors, &size) : NULL;
    g_autofree char *text = g_strchomp(g_utf8_make_valid(size ? data : "", (gssize)size));
    const char *line = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    g_auto(GStrv) parts = g_regex_split_simple(" msg=\"(.*)\"", line, 0, 0);

    if (g_strv_length(parts) > 1)
        return g_strchomp(g_strdelimit(g_strcompress(parts[1]), "\n", ' '));
    return g_strdup(*line ? line : "skopeo failed");
}

static const char *
fix_for(const char *cause)
{
    static const char *const fixes[][2] = {
        {"unauthorized|authentication required|access .* denied|invalid username",
         "; log in with skopeo login, or give --authfile"},
        {"x509:", "; give the registry's certificate with --cert-dir"},
        {"HTTP response to HTTPS", "; if the registry has no TLS, give --insecure"},
        {"manifest unknown|name unknown|no descriptor found", "; check the name and the tag"},
        {"digest did not match", "; the copy there is damaged, so delete it and push it again"},
        {"EOF|connection reset|broken pipe", "; the transfer broke off, so try again"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(fixes); i++) {
        if (g_regex_match_simple(fixes[i][0], cause, G_REGEX_CASELESS, 0))
            return fixes[i][1];
    }
    return "";
}

bool
yolo_skopeo_copy(const char *directory, const char *reference, bool pushing,
                 const YoloRegistryOptions *options, GError **error)
{
    if (options->timeout <= 0 || options->timeout > G_MAXINT / 1000)
        return yolo_fail_usage(error, "--timeout takes 1 to %d seconds", G_MAXINT / 1000);

    g_auto(GStrv) argv = command_line(directory, reference, pushing, options);
    g_autoptr(GError) why = NULL;
    g_autoptr(GSubprocess) process =
        g_subprocess_newv((const char *const *)argv,
                          G_SUBPROCESS_FLAGS_STDOUT_SILENCE | G_SUBPROCESS_FLAGS_STDERR_PIPE, &why);
    if (!process)
        return yolo_fail(error, "%s; install skopeo, or use a shared directory", why->message);

    Run run = {.process = process};
    await_end(&run, (unsigned)options->timeout);

    g_autoptr(GBytes) errors = run.errors;
    if (!run.stopped && g_subprocess_get_successful(process))
        return true;

    g_autofree char *cause = run.stopped ? g_strdup(run.stopped) : cause_in(errors);
    return yolo_fail(error, "cannot %s %s: %s%s", pushing ? "push to" : "pull", reference, cause,
                     fix_for(cause));
}
