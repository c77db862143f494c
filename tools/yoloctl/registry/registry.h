/*
 * Boot images as OCI artifacts: a manifest whose one layer is the .yolo file as it is. skopeo moves
 * them, from and to a temporary directory in the form of its dir: transport.
 */
#pragma once

#include "command.h"
#include "parcel.h"

typedef struct {
    gboolean is_store;
    char *authfile;
    char *cert_dir;
    gboolean insecure;
    int timeout;
} YoloRegistryOptions;

void yolo_registry_options_clear(YoloRegistryOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloRegistryOptions, yolo_registry_options_clear)

/* As yolo_command_parse(), with the options that push and pull share. */
GStrv yolo_registry_parse(const YoloCommand *command, char **argv, YoloRegistryOptions *options,
                          GError **error);

/* Whether it begins with one of skopeo's transports. Anything else is a path. */
bool yolo_registry_is_reference(const char *text);

/* Fails unless `path` exists, with a word for those who meant a registry. */
bool yolo_registry_check_path(const char *path, GError **error);

bool yolo_registry_push(const YoloParcel *parcel, const char *name, const char *reference,
                        const YoloRegistryOptions *options, GError **error);

/* `*name` is the name that it was pushed with, or NULL if that can be none. */
bool yolo_registry_pull(const char *reference, const YoloRegistryOptions *options,
                        YoloParcel *parcel, char **name, GError **error);
