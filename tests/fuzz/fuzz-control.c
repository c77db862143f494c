/* The daemon's parser of control requests. What it accepts must survive being sent again. */
#include "control/message.h"
#include "store/store.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(YoloRequest) request = yolo_request_parse(data, size, &error);

    g_assert_true((request == NULL) != (error == NULL));
    if (!request)
        return 0;
    for (char **name = request->names; *name; name++) {
        g_autofree char *path = yolo_store_path("/store", *name);
        g_autofree char *directory = g_path_get_dirname(path);

        g_assert_cmpstr(directory, ==, "/store");
    }

    g_autoptr(GVariant) sent = g_variant_ref_sink(yolo_request_encode(request));
    g_autoptr(YoloRequest) again =
        yolo_request_parse(g_variant_get_data(sent), g_variant_get_size(sent), &error);
    g_assert_no_error(error);
    g_assert_true(again->verb == request->verb && again->on == request->on);
    g_assert_cmpstrv(again->names, request->names);
    g_assert_cmpstrv(again->paths, request->paths);
    return 0;
}
