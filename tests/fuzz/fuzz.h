/* What all fuzz targets share. A target runs on one thread, and ends the process when it finds something. */
#pragma once

#include "common/base/reader.h"

int LLVMFuzzerInitialize(int *argcp, char ***argvp);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Separates the pieces of an input. Unlike a length, it survives a mutation that inserts or removes bytes. */
#define CUT \
    "\xff"  \
    "CUT"

typedef struct {
    const uint8_t *data;
    size_t size;
} PsInput;

/* Takes what stands before the next CUT. */
PsInput input_piece(PsInput *input);
/* Takes so many bytes, or as many as there are; `out` gets zeros for the rest. */
void input_read(PsInput *input, void *out, size_t size);
uint8_t input_byte(PsInput *input);

/* A copy of some bytes in two allocations, as gRPC may deliver them, so that ASan sees a read past either. */
typedef struct {
    struct iovec pieces[2];
} PsScattered;

PsReader scattered_init(PsScattered *scattered, PsInput bytes, size_t first_size);
void scattered_clear(PsScattered *scattered);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsScattered, scattered_clear)

void wake_nobody(void *object);
