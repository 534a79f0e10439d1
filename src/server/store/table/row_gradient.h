/* The gradients of a table that wait for a sync step. A piece of their merge is the ids of some stripes, so
 * two workers never want the same id or the same lock. */
#pragma once

#include "server/store/storage.h"

extern const PsGradientOps row_gradients;
