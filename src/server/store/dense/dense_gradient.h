/* The gradients of a dense variable that wait for a sync step. A piece of their merge is one block. */
#pragma once

#include "server/store/storage.h"

extern const PsGradientOps dense_gradients;
