#include "client/mail/messages.h"

struct PsMessages {
    PsTaskSet *tasks;
    GQueue waiting;  /* of PsArrival, the oldest first */
    size_t backlog;  /* their bytes */
    GQueue receives; /* of PsReceive */

    PsMessageHandler handler; /* or NULL */
    void *userdata;
    PsWorkItem work;
    bool is_reading; /* `work` is queued or runs */
};

typedef struct {
    PsMailTask task;
    PsMessages *messages;
    PsParcel **parcelp;
    GList node;
} PsReceive;

PsMessages *messages_new(PsTaskSet *tasks)
{
    PsMessages *messages = g_new(PsMessages, 1);
    *messages = (PsMessages){.tasks = tasks};
    return messages;
}

void messages_free(PsMessages *messages)
{
    g_free(messages);
}

static PsArrival *take_oldest(PsMessages *messages)
{
    PsArrival *message = queue_shift(&messages->waiting);
    messages->backlog -= message ? arrival_size(message) : 0;
    return message;
}

void messages_drop_all(PsMessages *messages)
{
    while (messages->waiting.length)
        arrival_unref(take_oldest(messages));
}

bool messages_are_wanted(const PsMessages *messages)
{
    return (messages->receives.length || messages->handler) && messages->backlog < MAX_BACKLOG;
}

/* ---- Receives ---- */

void task_end_with_parcel(PsMailTask *task, PsArrival *arrival, PsParcel **parcelp)
{
    g_autoptr(PsArrival) held = arrival;
    if (!held->failure)
        *parcelp = &arrival_ref(held)->parcel;
    task_end(task, held->failure);
}

static void serve_receives(PsMessages *messages)
{
    for (PsReceive *receive; messages->waiting.length && (receive = queue_first(&messages->receives));)
        task_end_with_parcel(&receive->task, take_oldest(messages), receive->parcelp);
}

void messages_add(PsMessages *messages, PsArrival *message)
{
    queue_append(&messages->waiting, &message->node, message);
    messages->backlog += arrival_size(message);
    serve_receives(messages);
}

static void begin_receive(PsMailTask *task)
{
    PsReceive *receive = (PsReceive *)task;
    queue_append(&receive->messages->receives, &receive->node, receive);
    serve_receives(receive->messages);
}

static void end_receive(PsMailTask *task, const PsError *error)
{
    PsReceive *receive = (PsReceive *)task;
    if (task->tasks)
        queue_unlink(&receive->messages->receives, &receive->node);
}

static char *explain_receive(const PsMailTask *task)
{
    return g_strdup("no message has come");
}

PsMailTask *messages_new_receive(PsMessages *messages, PsParcel **parcelp)
{
    static const PsMailTaskKind kind = {
        .begin = begin_receive, .end = end_receive, .explain = explain_receive};
    PsReceive *receive = g_new(PsReceive, 1);
    *receive = (PsReceive){
        .task = {.kind = &kind, .what = g_strdup("receive"), .open_ended = true},
        .messages = messages,
        .parcelp = parcelp,
    };
    return &receive->task;
}

/* ---- The handler ---- */

static void read_messages(void *object)
{
    PsMessages *messages = object;
    PsRuntime *runtime = messages->tasks->runtime;
    while (messages->handler && messages->waiting.length) {
        bool was_full = messages->backlog >= MAX_BACKLOG;
        g_autoptr(PsArrival) message = take_oldest(messages);
        PsMessageHandler handler = messages->handler;
        void *userdata = messages->userdata;
        if (was_full)
            driver_hurry(&runtime->driver);
        if (message->failure) {
            runtime_note_failure(runtime, message->failure);
            continue;
        }
        pthread_mutex_unlock(&runtime->lock);
        handler(&message->parcel, userdata);
        pthread_mutex_lock(&runtime->lock);
    }
    messages->is_reading = false;
    task_set_end_work(messages->tasks);
}

void messages_advance(PsMessages *messages)
{
    if (!messages->handler || !messages->waiting.length || messages->is_reading)
        return;
    messages->is_reading = true;
    messages->work = (PsWorkItem){read_messages, messages};
    task_set_push_work(messages->tasks, &messages->work);
}

void messages_set_handler(PsMessages *messages, PsMessageHandler handler, void *userdata)
{
    messages->handler = handler;
    messages->userdata = userdata;
    messages->tasks->in_use = true;
    driver_hurry(&messages->tasks->runtime->driver);
}
