/* Extended attributes, which include POSIX ACLs. */
#include "fs/ops/operations.h"

#include "base/io.h"
#include "fs/core/caller.h"
#include "fs/core/requests.h"
#include "fs/io/layer_nodes.h"

#include <linux/xattr.h>
#include <string.h>
#include <sys/xattr.h>

/* A size of 0 asks how large the value is. */
static void
reply_value(fuse_req_t req, int length, const char *value, size_t size)
{
    if (length < 0)
        fuse_reply_err(req, -length);
    else if (size == 0)
        fuse_reply_xattr(req, (size_t)length);
    else if ((size_t)length > size)
        fuse_reply_err(req, ERANGE);
    else
        fuse_reply_buf(req, value, (size_t)length);
}

static void
op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
    YoloFs *fs = yolo_fs_of(req);
    g_autoptr(YoloEntry) entry = yolo_layer_entry(fs, id);
    GBytes *known = NULL;

    if (yolo_layer_count(fs, id, entry && yolo_entry_xattr(entry, name, &known))) {
        reply_value(req, known ? (int)g_bytes_get_size(known) : -ENODATA,
                    known ? g_bytes_get_data(known, NULL) : NULL, size);
        return;
    }

    g_auto(YoloNodeRef) ref = {0};
    g_autofree char *value = g_malloc(size);
    int result = yolo_node_get(fs->nodes, id, &ref);
    if (result == 0)
        result = yolo_result((int)getxattr(yolo_fd_path(ref.fd).text, name, value, size));

    /* The kernel asks this to check permissions, and would deny access on any other error. */
    if (result == -EOPNOTSUPP && g_str_equal(name, XATTR_NAME_POSIX_ACL_ACCESS))
        result = -ENODATA;
    reply_value(req, result, value, size);
}

/* The source lists these to the daemon, and would not to the caller. Returns the new length. */
static int
hide_trusted(char *names, int length)
{
    int kept = 0;

    for (int at = 0, size; at < length; at += size) {
        size = (int)strlen(names + at) + 1;
        if (!g_str_has_prefix(names + at, XATTR_TRUSTED_PREFIX)) {
            memmove(names + kept, names + at, (size_t)size);
            kept += size;
        }
    }
    return kept;
}

static int
list_names(YoloFs *fs, uint64_t id, char *names)
{
    g_autoptr(YoloEntry) entry = yolo_layer_entry(fs, id);

    if (yolo_layer_count(fs, id, entry && entry->xattr_names)) {
        size_t length;
        const void *known = g_bytes_get_data(entry->xattr_names, &length);

        if (length > 0)
            memcpy(names, known, length);
        return (int)length;
    }

    g_auto(YoloNodeRef) ref = {0};
    int result = yolo_node_get(fs->nodes, id, &ref);
    return result < 0
               ? result
               : yolo_result((int)listxattr(yolo_fd_path(ref.fd).text, names, XATTR_LIST_MAX));
}

static void
op_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
    g_autofree char *names = g_malloc(XATTR_LIST_MAX);
    int result = list_names(yolo_fs_of(req), id, names);

    if (result > 0 && fuse_req_ctx(req)->uid != 0)
        result = hide_trusted(names, result);
    reply_value(req, result, names, size);
}

static int
set_value(fuse_req_t req, uint64_t id, const char *name, const char *value, size_t size, int flags)
{
    YoloFs *fs = yolo_fs_of(req);
    g_auto(YoloNodeRef) ref = {0};
    int result = yolo_node_get(fs->nodes, id, &ref);

    if (result < 0)
        return result;

    /* The memo tells a replay that the name was free. */
    YoloFdPath path = yolo_fd_path(ref.fd);
    YoloFuseRequest *request = yolo_fuse_request_current();
    if (flags & XATTR_CREATE && request->memo)
        flags = 0;
    else if (flags & XATTR_CREATE)
        request->memo = getxattr(path.text, name, NULL, 0) < 0;

    g_autoptr(YoloRetime) retime = yolo_retime_begin(fs->bound_files, ref.fd);
    result = yolo_result(setxattr(path.text, name, value, size, flags));
    if (result == 0 && g_str_equal(name, XATTR_NAME_POSIX_ACL_ACCESS))
        result = yolo_caller_clear_setgid(req, ref.fd);
    return result;
}

static void
op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value, size_t size,
            int flags)
{
    fuse_reply_err(req, -set_value(req, id, name, value, size, flags));
}

static int
remove_value(YoloFs *fs, uint64_t id, const char *name)
{
    g_auto(YoloNodeRef) ref = {0};
    int result = yolo_node_get(fs->nodes, id, &ref);

    if (result < 0)
        return result;

    /* The memo tells a replay that the name was there. */
    YoloFdPath path = yolo_fd_path(ref.fd);
    YoloFuseRequest *request = yolo_fuse_request_current();
    request->memo |= getxattr(path.text, name, NULL, 0) >= 0;

    g_autoptr(YoloRetime) retime = yolo_retime_begin(fs->bound_files, ref.fd);
    result = yolo_result(removexattr(path.text, name));
    return result == -ENODATA && request->replayed && request->memo ? 0 : result;
}

static void
op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
    fuse_reply_err(req, -remove_value(yolo_fs_of(req), id, name));
}

void
yolo_add_xattr_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getxattr = op_getxattr;
    operations->listxattr = op_listxattr;
    operations->setxattr = op_setxattr;
    operations->removexattr = op_removexattr;
}
