/* Reading and printing JSON objects. A field that is missing reads as NULL, 0 or false. */
#pragma once

#include <json-glib/json-glib.h>
#include <stdbool.h>
#include <stdio.h>

static inline const char *
yolo_json_text(JsonObject *object, const char *key)
{
    return json_object_get_string_member_with_default(object, key, NULL);
}

static inline long long
yolo_json_number(JsonObject *object, const char *key)
{
    return json_object_get_int_member_with_default(object, key, 0);
}

static inline bool
yolo_json_flag(JsonObject *object, const char *key)
{
    return json_object_get_boolean_member_with_default(object, key, FALSE);
}

static inline void
yolo_json_print(JsonObject *object)
{
    g_autoptr(JsonNode) root = json_node_init_object(json_node_alloc(), object);
    g_autofree char *text = json_to_string(root, TRUE);

    puts(text);
}
