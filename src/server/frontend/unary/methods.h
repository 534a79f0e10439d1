/* The unary methods, for unary.c. */
#pragma once

#include "server/frontend/unary/unary_call.h"

/* The table ends with a method that has no name. */
extern const PsUnaryMethod unary_methods[];
