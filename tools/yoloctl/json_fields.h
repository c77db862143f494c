/* The members of a daemon's status. One of another version may lack some: they are NULL or 0. */
#pragma once

#include <json-glib/json-glib.h>
#include <stdbool.h>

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
