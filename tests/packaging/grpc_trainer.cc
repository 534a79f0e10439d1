// A trainer with a gRPC and a protobuf of its own. It reads w through those and sends gradients through
// libpsclient, so w reaches 3, the minimum of (w - 3)^2 / 2, only if both work in one process.
#include <grpcpp/grpcpp.h>
#include <psclient.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ps.grpc.pb.h"

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        std::fprintf(stderr, "%s\n", otherwise);
        std::exit(1);
    }
}

static void check(PsStatus status)
{
    require(status == PS_OK, ps_error_message());
}

static float read_w(ps::v1::ParameterServer::Stub &stub)
{
    grpc::ClientContext context;
    ps::v1::GetRequest request;
    ps::v1::GetReply reply;
    request.set_name("w");
    grpc::Status status = stub.Get(&context, request, &reply);
    require(status.ok(), status.error_message().c_str());
    float w;
    require(reply.values().size() == sizeof w, "the reply is not one float");
    std::memcpy(&w, reply.values().data(), sizeof w);
    return w;
}

int main()
{
    auto stub = ps::v1::ParameterServer::NewStub(
        grpc::CreateChannel(std::getenv("PS_SERVERS"), grpc::InsecureChannelCredentials()));
    PsClient *client;
    PsVariable *variable;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=0.5)";
    const int64_t shape[] = {1};
    check(ps_connect(nullptr, &client));
    check(ps_declare_dense(client, "w", shape, 1, &spec, &variable));
    for (int step = 0; step < 40; step++) {
        float gradient = read_w(*stub) - 3;
        ps_send(variable, &gradient, 1, nullptr);
        ps_step(client, nullptr);
        ps_barrier(client, nullptr);
        check(ps_wait(client));
    }
    check(ps_complete(client));
    check(ps_close(client));
    std::printf("w %.3f\n", read_w(*stub));
}
