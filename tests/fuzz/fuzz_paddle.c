/* Paddle's calls, from their bytes through to a real engine. The first piece picks the era, the number of
 * trainers and whether the run is async. Each further one is a byte that picks the method, and a request. A
 * call that has to wait stays, until a later one takes its place. */
#include "server/engine/sessions/joining.h"
#include "server/engine/sessions/variables.h"
#include "server/frontend/paddle/call.h"
#include "stage.h"

#define N_PLACES 4

static PsWaiter waiters[N_PLACES];

static void declare(PsSession *session, const char *name, int64_t width, const PsSpec *spec)
{
    PsError error;
    PsDefinition definition;
    if (definition_init(&definition, name, (int64_t[]){2, 2}, width ? 0 : 2, width, spec, &error) != PS_OK ||
        session_declare(session, 0, &definition, false, 0, &(PsFound){0}, &error) != PS_OK)
        g_error("%s", error.message);
}

static void declare_model(PsEngine *engine, bool on_arrival)
{
    PsError error;
    g_autoptr(PsSession) session = NULL;
    if (session_new(engine, DEFAULT_JOB, SECOND, &session, &error) != PS_OK ||
        session_attach(session, &(PsAttach){.create = true}, &(PsAttachment){0}, &error) != PS_OK)
        g_error("%s", error.message);
    PsSpec spec = PS_SPEC_INIT;
    spec.dtype = PS_INT64;
    declare(session, "counter", 0, &spec);
    spec.dtype = PS_FLOAT32;
    spec.optimizer = "sgd";
    spec.on_arrival = on_arrival;
    declare(session, "w", 0, &spec);
    declare(session, "w.block0", 0, &spec);
    declare(session, "t", 2, &spec);
}

static void end(PsPaddleCall *call)
{
    if (call->waiter)
        waiter_cancel(call->waiter);
    paddle_call_clear(call);
    *call = (PsPaddleCall){0};
}

static void attempt(PsPaddleCall *call)
{
    if (!call->paddle || paddle_call_attempt(call, &(PsError){0}) == PS_PENDING)
        return;
    size_t size = 0;
    const void *bytes = call->reply ? g_bytes_get_data(call->reply, &size) : "";
    Sendrecv__VariableMessage *reply = sendrecv__variable_message__unpack(NULL, size, bytes);
    g_assert(reply);
    sendrecv__variable_message__free_unpacked(reply, NULL);
    end(call);
}

static void begin(PsPaddle *paddle, PsPaddleCall *call, PsWaiter *waiter, PsInput piece)
{
    uint8_t command = input_byte(&piece);
    if (call->paddle && command & 0x80)
        paddle_call_time_out(call, &(PsError){0});
    end(call);
    *waiter = (PsWaiter){.wake = wake_nobody};
    *call = (PsPaddleCall){
        .paddle = paddle, .method = command % 8 % N_PADDLE_METHODS, .waiter = waiter, .request_id = ""};
    g_auto(PsScattered) copy = {0};
    if (paddle_call_read(call, scattered_init(&copy, piece, command / 8), &(PsError){0}) != PS_OK)
        end(call);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PsInput input = {data, size}, head = input_piece(&input);
    uint8_t variety = input_byte(&head);
    g_autoptr(PsService) service = stage_service((PsShard){0, 1});
    declare_model(service->engine, variety & 4);
    PsPaddle *paddle =
        paddle_new(service->checkpoints, variety & 1 ? PADDLE_2018 : PADDLE_1X, variety & 2 ? 2 : 1, MIB);

    g_autofree PsPaddleCall *calls = g_new0(PsPaddleCall, N_PLACES);
    for (size_t n_calls = 0; input.size; n_calls++) {
        begin(paddle, &calls[n_calls % N_PLACES], &waiters[n_calls % N_PLACES], input_piece(&input));
        engine_finish_work(service->engine);
        for (size_t i = 0; i < N_PLACES; i++)
            attempt(&calls[(n_calls + i) % N_PLACES]);
    }
    for (size_t i = 0; i < N_PLACES; i++)
        end(&calls[i]);
    paddle_free(paddle);
    return 0;
}
