#include "psctl/member.h"

#include "common/wire/mail.h"

static const char *state_of(const Ps__V1__Member *member)
{
    static const char *const names[] = {"expected", "active", "completed", "lost"};
    return (size_t)member->state < G_N_ELEMENTS(names) ? names[member->state] : "unknown";
}

JsonObject *member_to_json(const Ps__V1__Member *member)
{
    JsonObject *object = json_object_new();
    json_object_set_int_member(object, "rank", member->rank);
    json_object_set_string_member(object, "name", *member->name ? member->name : NULL);
    json_object_set_string_member(object, "state", state_of(member));
    json_object_set_int_member(object, "step", member->step);
    return object;
}

void member_append_cells(GString *lines, const Ps__V1__Member *member)
{
    g_autofree char *plain = peer_name(member->rank, "");
    g_string_append_printf(lines, "%u", member->rank);
    if (*member->name && !g_str_equal(member->name, plain))
        g_string_append_printf(lines, " (%s)", member->name);
    g_string_append_printf(lines, "\t%s\t%" PRId64 "\t", state_of(member), member->step);
}
