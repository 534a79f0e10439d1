/* The gradients of a table that wait for a sync step. A piece of their merge is the ids of some stripes, or,
 * if only one trainer has sent any, a stretch of its ids. Either way no two workers want the same id. */
#pragma once

#include "server/store/storage.h"

extern const PsGradientOps row_gradients;
