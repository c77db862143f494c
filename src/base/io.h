/* Descriptors: whole reads and writes, closing at the end of a scope, and opening anew. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Closes `*fd` unless it is negative, and sets it to -1. Keeps errno. */
void yolo_close(int *fd);

/* `g_auto(YoloFd) fd = -1;` is closed when it leaves scope; g_steal_fd() takes it out. */
typedef int YoloFd;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(YoloFd, yolo_close)

/* Reads `size` bytes, or fewer at the end of the file. Returns the count, or -1 with errno. */
ssize_t yolo_pread_all(int fd, void *buffer, size_t size, uint64_t offset);

/* Writes all `size` bytes, or returns false with errno. */
bool yolo_pwrite_all(int fd, const void *buffer, size_t size, uint64_t offset);

/* A name for the very file behind a descriptor, for the calls that refuse an O_PATH one. */
typedef struct {
    char text[32];
} YoloFdPath;

YoloFdPath yolo_fd_path(int fd);

/* The path of the file behind `fd`, with no link in it. Returns NULL with errno. */
char *yolo_path_of(int fd);

/* Like realpath(), but asks nothing of a mount at the end of the path, which may be dead. */
char *yolo_resolve(const char *path);

/* The directory of the running program, in which its helpers lie too. */
char *yolo_own_directory(void);

/* What follows `directory` in `path`: "" if they are equal, and NULL if it lies elsewhere. */
const char *yolo_path_beneath(const char *path, const char *directory);

/* Opens the file behind `fd` again, even if it has no name left. Returns -1 with errno. */
int yolo_reopen(int fd, int flags);

/* The same, for reading, and without a change to its atime where that is allowed. */
int yolo_reopen_unnoticed(int fd);

/* An O_PATH descriptor of `path`, or of the directory for "", through no symbolic link. */
int yolo_open_beneath(int directory_fd, const char *path);

/* Whether the directory is known to have nothing at `path`. */
bool yolo_is_missing_beneath(int directory_fd, const char *path);

/* The same, and through no mountpoint. */
int yolo_open_in_mount(int directory_fd, const char *path);
