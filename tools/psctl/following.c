#include "psctl/following.h"

JsonObject *following_to_json(const Ps__V1__Following *following)
{
    if (!following)
        return NULL;
    JsonObject *object = json_object_new(), *version = following->version ? json_object_new() : NULL;
    if (version) {
        json_object_set_int_member(version, "step", following->version->step);
        json_object_set_int_member(version, "highest_step", following->version->highest_step);
        json_object_set_double_member(version, "age_seconds", following->version->age);
    }
    json_object_set_string_member(object, "servers", following->servers);
    json_object_set_object_member(object, "version", version);
    json_object_set_boolean_member(object, "held", following->is_held);
    json_object_set_string_member(object, "trouble", *following->trouble ? following->trouble : NULL);
    return object;
}

char *following_describe(const Ps__V1__Following *following)
{
    const Ps__V1__Version *version = following->version;
    GString *text = g_string_new("NO VERSION");
    if (version && version->step == version->highest_step)
        g_string_printf(text, "step %" PRId64 ", %.1f s old", version->step, version->age);
    else if (version)
        g_string_printf(text, "steps %" PRId64 " to %" PRId64 ", %.1f s old", version->step,
                        version->highest_step, version->age);
    return g_string_free(g_string_append(text, following->is_held ? "; HELD" : ""), false);
}

JsonArray *subscribers_to_json(const Ps__V1__Job *job)
{
    JsonArray *array = json_array_new();
    for (size_t i = 0; job && i < job->n_subscribers; i++) {
        const Ps__V1__Subscriber *subscriber = job->subscribers[i];
        JsonObject *object = json_object_new();
        json_object_set_string_member(object, "follower",
                                      *subscriber->follower ? subscriber->follower : NULL);
        json_object_set_int_member(object, "step", subscriber->step);
        json_object_set_double_member(object, "silent_seconds", subscriber->silent);
        json_array_add_object_element(array, object);
    }
    return array;
}
