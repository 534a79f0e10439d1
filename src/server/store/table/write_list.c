#include "server/store/table/write_list.h"

void write_list_add(PsWriteList *list, uint32_t number, PsEpoch now, uint32_t most, PsCharge *charge)
{
    if (!list->since || now < list->since)
        return;
    if (list->count == list->capacity) {
        uint32_t capacity = MIN(MAX(2 * list->capacity, 16), most);
        if (capacity <= list->capacity) {
            list->count = 0;
            list->since = now + 1;
            return;
        }
        charge_force(charge, (capacity - list->capacity) * sizeof(PsWrite));
        list->writes = g_renew(PsWrite, list->writes, list->capacity = capacity);
    }
    list->writes[list->count++] = (PsWrite){number, epoch_stamp(now)};
}

bool write_list_take(PsWriteList *list, PsEpoch first, PsEpoch last, PsEpoch now, GArray *taken)
{
    uint32_t n_taken = list->count;
    while (n_taken && epoch_of_stamp(list->writes[n_taken - 1].stamp, now) > last)
        n_taken--;
    if (n_taken) {
        g_array_append_vals(taken, list->writes, n_taken);
        memmove(list->writes, list->writes + n_taken, (list->count -= n_taken) * sizeof(PsWrite));
    }
    bool is_complete = list->since && list->since <= first;
    list->since = list->since ? MAX(list->since, last + 1) : now + 1;
    return is_complete;
}

void write_list_clear(PsWriteList *list, PsCharge *charge)
{
    charge_refund(charge, list->capacity * sizeof(PsWrite));
    g_free(list->writes);
    *list = (PsWriteList){0};
}
