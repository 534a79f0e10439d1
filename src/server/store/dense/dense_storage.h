/* Dense variables behind the storage interface. */
#pragma once

#include "server/store/storage.h"

extern const PsStorageOps dense_storage;
