#include "configs.h"

#include <glob.h>
#include <json-glib/json-glib.h>

#define DOCKER_CONFIG "/etc/docker/daemon.json"
#define SNAPSHOTS "io.containerd.snapshotter.v1.overlayfs/snapshots"
#define OWN_SNAPSHOTS "containerd/daemon/" SNAPSHOTS

void
yolo_engine_clear(YoloEngine *engine)
{
    g_free(engine->home);
    g_free(engine->source);
    g_free(engine->layers);
    g_free(engine->runtime);
    g_free(engine->other_driver);
}

/*
 * The string that follows `key` in the last of some TOML files to have it, or `fallback`. This
 * matches lines and ignores TOML's tables, so either the key or the `value` pattern must be unique.
 */
static char *
toml_string(const char *files, const char *key, const char *value, const char *fallback)
{
    g_autofree char *pattern = g_strdup_printf("^%s[\"'](%s)[\"']", key, value);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    char *found = g_strdup(fallback);
    glob_t paths = {0};

    glob(files, GLOB_BRACE, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        g_autofree char *text = NULL;
        g_autoptr(GMatchInfo) match = NULL;

        if (g_file_get_contents(paths.gl_pathv[i], &text, NULL, NULL) &&
            g_regex_match(regex, text, 0, &match)) {
            g_free(found);
            found = g_match_info_fetch(match, 1);
        }
    }
    globfree(&paths);
    return found;
}

#define ANY_TEXT "[^\"'\\n]+"
#define YOLO_PROGRAM "(?:[^\"'\\n]*/)?yolo-[^\"'/\\n]+"

YoloEngine
yolo_engine_read_containerd(void)
{
    const char *files = "/etc/containerd/{config.toml,conf.d/*.toml}";
    char *root = toml_string(files, "root\\s*=\\s*", ANY_TEXT, "/var/lib/containerd");

    return (YoloEngine){
        .name = "containerd",
        .unit = "containerd",
        .example = "config.toml",
        .home = root,
        .source = g_strdup(root),
        .layers = g_build_filename(root, SNAPSHOTS, NULL),
        .runtime = toml_string(files, "[ \t]*BinaryName\\s*=\\s*", YOLO_PROGRAM, NULL),
    };
}

YoloEngine
yolo_engine_read_podman(void)
{
    const char *files = "/etc/containers/containers.conf{,.d/*.conf}";
    const char *storage = "/{usr/share,etc}/containers/storage.conf";
    char *root =
        toml_string(storage, "[ \t]*graphroot\\s*=\\s*", ANY_TEXT, "/var/lib/containers/storage");

    return (YoloEngine){
        .name = "podman",
        .unit = "podman",
        .example = "yolo.conf",
        .home = root,
        .source = g_strdup(root),
        .layers = g_build_filename(root, "overlay", NULL),
        .runtime = toml_string(files, "[^#\\n]*?(?=./)", YOLO_PROGRAM, NULL),
        .other_driver = toml_string(storage, "[ \t]*driver\\s*=\\s*", "(?!overlay)" ANY_TEXT, NULL),
    };
}

static JsonNode *
object_member(JsonNode *node, const char *key)
{
    return node && JSON_NODE_HOLDS_OBJECT(node)
               ? json_object_get_member(json_node_get_object(node), key)
               : NULL;
}

static const char *
string_member(JsonNode *node, const char *key)
{
    JsonNode *member = object_member(node, key);

    return member && JSON_NODE_HOLDS_VALUE(member) ? json_node_get_string(member) : NULL;
}

static char *
docker_runtime(JsonNode *runtimes)
{
    g_autoptr(GList) nodes = runtimes && JSON_NODE_HOLDS_OBJECT(runtimes)
                                 ? json_object_get_values(json_node_get_object(runtimes))
                                 : NULL;

    for (GList *node = nodes; node; node = node->next) {
        const char *path = string_member(node->data, "path");

        if (path && g_regex_match_simple("^" YOLO_PROGRAM "$", path, G_REGEX_RAW, 0))
            return g_strdup(path);
    }
    return NULL;
}

static JsonNode *
read_docker_config(YoloFindings *findings)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) error = NULL;

    if (!g_file_get_contents(DOCKER_CONFIG, &text, NULL, NULL))
        return NULL;

    JsonNode *root = json_from_string(text + (g_str_has_prefix(text, "\uFEFF") ? 3 : 0), &error);
    if (error) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "engine", DOCKER_CONFIG " is not JSON: %s",
                    error->message);
        yolo_report_fix(findings, "correct it before dockerd next starts; it must be one object");
    }
    return root;
}

static bool
has(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);

    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/*
 * Since Docker 29, a dockerd with no configured driver keeps the storage driver whose directory it
 * finds, and otherwise takes containerd's image store, which it calls overlayfs.
 */
static const char *
docker_driver(JsonNode *config, const char *home)
{
    static const char *const drivers[] = {"overlay2", "fuse-overlayfs", "btrfs", "zfs", "vfs"};
    JsonNode *feature = object_member(object_member(config, "features"), "containerd-snapshotter");
    const char *named = string_member(config, "storage-driver");
    bool is_configured = feature && JSON_NODE_HOLDS_VALUE(feature);

    if (is_configured && json_node_get_boolean(feature))
        return named && !g_str_has_prefix(named, "overlay") ? named : "overlayfs";
    if (named && *named)
        return named;
    for (size_t i = 0; i < G_N_ELEMENTS(drivers); i++) {
        if (has(home, drivers[i]))
            return drivers[i];
    }
    return !is_configured && has(home, "containers") ? "overlayfs" : "overlay2";
}

/* dockerd starts a containerd of its own, inside its directory, if the host runs none. */
static bool
uses_own_containerd(const char *home, const YoloEngine *containerd)
{
    g_autofree char *own = g_build_filename(home, OWN_SNAPSHOTS, NULL);
    g_autoptr(GDir) snapshots = g_dir_open(own, 0, NULL);

    return snapshots && !has("/run/containerd", "containerd.sock") &&
           (g_dir_read_name(snapshots) || !has(containerd->source, SNAPSHOTS));
}

YoloEngine
yolo_engine_read_docker(YoloFindings *findings, const YoloEngine *containerd)
{
    g_autoptr(JsonNode) root = read_docker_config(findings);
    JsonNode *runtimes = object_member(root, "runtimes");
    const char *preferred = string_member(root, "default-runtime");
    const char *named = string_member(root, "data-root");
    const char *home = named && *named ? named : "/var/lib/docker";
    const char *driver = docker_driver(root, home);
    bool has_snapshots = g_str_equal(driver, "overlayfs");
    bool uses_host_containerd = has_snapshots && !uses_own_containerd(home, containerd);

    if (preferred && g_str_has_prefix(preferred, "yolo") && !object_member(runtimes, preferred)) {
        yolo_report(findings, YOLO_FINDING_PROBLEM, "engine",
                    "docker's default runtime %s is not among its runtimes", preferred);
        yolo_report_fix(findings, "add it to " DOCKER_CONFIG " before dockerd next starts");
    }
    return (YoloEngine){
        .name = "docker",
        .unit = uses_host_containerd ? containerd->unit : "docker",
        .example = "daemon.json",
        .home = g_strdup(home),
        .source = g_strdup(uses_host_containerd ? containerd->source : home),
        .layers = uses_host_containerd
                      ? g_strdup(containerd->layers)
                      : g_build_filename(home, has_snapshots ? OWN_SNAPSHOTS : driver, NULL),
        .runtime = docker_runtime(runtimes),
        .other_driver = g_str_has_prefix(driver, "overlay") ? NULL : g_strdup(driver),
    };
}
